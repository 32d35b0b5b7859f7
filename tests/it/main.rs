//! The real binary, over the wire: against the simulated coordinator, and against real engines,
//! clients and databases. It is one test binary so that it links once and starts each engine once.

mod access;
mod backend_api;
mod command_line;
mod console;
mod crossing;
mod databases;
mod druid;
mod failover;
mod health;
mod history;
mod import;
mod java_regexes;
mod lifecycle;
mod limits;
mod monitoring;
mod notices;
mod old_gateway;
mod pages;
mod real_crossing;
mod real_engines;
mod real_mvel;
mod real_security;
mod real_sql;
mod real_vetting;
mod replay;
mod resource_groups;
mod routing;
mod stickiness;
mod submission;
mod support;
mod tls;
mod vetting;
mod waiting;
