//! Two real instances, with the database, the coordinators and the clients simulated around them. The clock moves
//! only when all is idle, and a seed decides everything else.

mod cache;
mod chaos;
mod client;
mod coordinators;
mod database;
mod instance;
mod quotas;
mod relay;
mod resuming;
mod scenes;
mod steward;
mod world;
