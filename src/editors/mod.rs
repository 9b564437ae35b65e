//! Front ends for other programs: editors and agents.

pub mod mcp;
