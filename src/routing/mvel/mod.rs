//! The part of MVEL that routing rules use. A script is parsed and type-checked when it loads, so a
//! construct that Segue cannot evaluate never reaches a query.

mod compile;
mod evaluate;
mod methods;
mod objects;
mod parse;
mod value;

pub use compile::{Script, Vocabulary};
pub use evaluate::Scope;

/// Why a script cannot be loaded.
#[derive(Debug)]
pub struct Unsupported {
    /// Into the script's text.
    pub offset: usize,
    pub message: String,
}

/// What Java would have thrown. It never holds a client's text.
pub type Thrown = &'static str;
