//! Who is calling: their address, their user and their credentials.

mod caller;
pub mod certificate;
pub mod credentials;
mod labels;
mod principal;
pub mod sign_in;
mod user_info;

pub use caller::{Caller, client_address, is_forwarded, is_forwarding_header};
pub use labels::Labels;
pub use principal::{Principal, claimed_user};
pub use user_info::{UserInfo, UserInfoService};
