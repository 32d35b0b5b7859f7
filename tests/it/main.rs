//! The real binary, over the wire: against the simulated coordinator, and against real engines,
//! clients and databases. It is one test binary so that it links once and starts each engine once.

mod backend_api;
mod command_line;
mod health;
mod limits;
mod pages;
mod real_engines;
mod stickiness;
mod submission;
mod support;
