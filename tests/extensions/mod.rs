//! What users bring with them.

mod hooks;
mod other_agents;
mod plugins;
mod skills;
mod sub_agents;
