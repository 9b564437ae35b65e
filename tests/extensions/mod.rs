//! What users bring with them.

mod hooks;
mod skills;
mod sub_agents;
