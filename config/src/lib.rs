//! Layered settings, paths, keys and trust. Knows nothing of the other crates.

mod env;
mod error;
mod files;
mod keys;
mod layers;
mod mask;
mod mcp;
mod mesh;
mod options;
mod paths;
mod provider;
mod routine;
mod settings;
mod tools;
mod trust;
mod units;
mod words;

pub use env::{Env, looks_secret};
pub use error::{Error, explain_unknown, nearest};
pub use files::{create_private_dir, digest, read_text, write_private};
pub use keys::{Key, Secret, find_key, forget_key, store_key, stored_keys};
pub use layers::{Loaded, Origin, Setting};
pub use mask::Mask;
pub use mcp::{McpPolicy, McpServer, McpServers, McpSettings, McpTransport, OAuthSettings, expand};
pub use mesh::{MeshSettings, PoolAccess, Terms, tidy_labels};
pub use options::{Network, TaskOptions};
pub use paths::{Paths, project_root, project_settings_file};
pub use provider::{ModelSettings, ProviderSettings};
pub use routine::{Hours, JobOptions, NotifySettings, WebhookShape};
pub use settings::{Limits, Permissions, SandboxSettings, Settings};
pub use tools::{LanguageServerSettings, SearchSettings};
pub use trust::{ProjectFile, revoke_trust, trust};
pub use units::{Scalar, Span, Usd};
pub use words::{Effort, Priority, Switch};
