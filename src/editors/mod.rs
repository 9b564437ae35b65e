//! Front ends for other programs: editors and agents.

pub mod acp;
pub mod mcp;
