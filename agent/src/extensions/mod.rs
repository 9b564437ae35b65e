//! What users bring with them: hooks, skills, custom commands and sub-agents.

mod hooks;
mod library;
mod page;
mod skills;
mod sub_agents;

pub use hooks::{Call, Occasion};
pub use library::Library;
pub use sub_agents::Nested;

use crate::Brief;

/// Gives `brief` the tools for skills and sub-agents, and a few words on those that the user has.
pub fn extend(brief: &mut Brief, library: Library) {
    brief.hints.extend(library.hints());
    let Library { skills, agents, .. } = library;
    brief.extra_tools.extend([skills::tool(skills), sub_agents::tool(agents)]);
}
