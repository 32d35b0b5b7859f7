//! Two instances, with everything around them simulated, on a clock that moves only when all is idle.

mod chaos;
mod client;
mod scenes;
mod world;
