//! MCP: programs, remote servers, `mcp serve`, and the official packages.

mod official;
mod programs;
mod remote;
mod serve;
