//! From a submission to a plan with its reasons, and from a group to a backend.

mod balancer;
mod catalogs;
mod choice;
mod eligibility;
mod external;
mod mvel;
mod planner;
mod preflight;
mod route;
mod router;
mod rules;
mod submission;
mod verdicts;

pub use choice::{
    NoBackend, choose, failure_in, find_group, full_reason, possible_choices, sleepers, survey,
};
pub use eligibility::{Ineligible, Wanted};
pub use planner::{Destination, Plan, Planner, Victim};
pub use preflight::{Nature, Verdict};
pub use route::{Need, Route};
pub use router::{Decision, Router, Ruling};
pub use rules::{PushedRules, Rules, WatchedRules, WrittenRule};
pub use submission::{RuleInput, Streaming, Submission, example_submission};
