//! What every confined task may read, and what none may unless the user names it.

use std::path::{Path, PathBuf};

use crate::environment::may_hold_credentials;
use crate::git::config_file::read_text;
use crate::paths;
use crate::policy::Policy;

#[cfg(not(target_os = "macos"))]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/run/current-system",
    "/home/linuxbrew/.linuxbrew",
    "/etc/resolv.conf",
];
#[cfg(target_os = "macos")]
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/etc",
    "/opt",
    "/nix/store",
    "/System/Library",
    "/System/Cryptexes",
    "/System/Volumes/Preboot",
    "/Library",
    "/Applications",
    "/var/db/timezone",
    "/var/db/dyld",
    "/var/select",
    "/var/db/xcode_select_link",
    "/etc/resolv.conf",
];

/// Toolchain folders, by the variable that moves each and its usual place in the home folder.
pub(crate) const TOOLCHAIN_ROOTS: &[(&str, &str)] = &[
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("NVM_DIR", ".nvm"),
    ("FNM_DIR", ".local/share/fnm"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("SDKMAN_DIR", ".sdkman"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
];
const HOME_TOOLS: &[&str] = &[
    ".local/lib",
    ".local/share/uv/tools",
    ".local/share/pipx",
    ".local/pipx",
    ".local/share/claude/versions",
    ".bun/install/global/node_modules",
    ".tool-versions",
];
const PATH_VARIABLES: &[&str] = &[
    "GOROOT",
    "JAVA_HOME",
    "DOTNET_ROOT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
];
/// What a program in `PREFIX/bin` needs from its prefix.
const PREFIX_PARTS: &[&str] = &["lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];

const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/kubernetes",
    "/etc/krb5.keytab",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/etc/NetworkManager/system-connections",
    "/etc/wireguard",
    "/Library/Keychains",
    "/proc",
    "/dev",
    "/run",
];
const HOME_SECRETS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".git-credentials",
    ".password-store",
    ".vault-token",
    ".terraform.d",
    ".gem/credentials",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".config/gcloud",
    ".config/gh",
    ".config/glab-cli",
    ".config/git/credentials",
    ".config/pip",
    ".local/share/keyrings",
    "Library/Keychains",
];

/// The system and the user's toolchains.
pub(crate) fn readable(policy: &Policy) -> Vec<PathBuf> {
    let home = policy.home();
    let mut tools: Vec<PathBuf> =
        TOOLCHAIN_ROOTS.iter().filter_map(|root| tool_root(policy, *root)).collect();
    tools.extend(home.iter().flat_map(|home| HOME_TOOLS.iter().map(|tool| home.join(tool))));
    tools.extend(PATH_VARIABLES.iter().filter_map(|name| policy.env_path(name)));
    tools.extend(cargo_home(policy).map(|cargo| cargo.join("registry")));
    // Cargo reads the config of every folder above a project, and stops at one that it may not.
    let cargo_config = home
        .iter()
        .filter(|home| policy.workdir.starts_with(home))
        .map(|home| home.join(".cargo/config.toml"));
    tools.extend(
        cargo_config
            .filter(|file| read_text(file).is_some_and(|text| !text.lines().any(may_hold_credentials))),
    );
    for folder in policy.env.get("PATH").into_iter().flat_map(std::env::split_paths) {
        if folder.is_absolute() && !SYSTEM.iter().any(|system| folder.starts_with(system)) {
            let prefix = installation(&folder, home.as_deref());
            tools.extend(prefix.iter().flat_map(|prefix| PREFIX_PARTS.iter().map(|part| prefix.join(part))));
            // Its programs are links into the packages beside it.
            tools
                .extend(folder.parent().filter(|_| folder.ends_with("node_modules/.bin")).map(PathBuf::from));
            tools.push(folder);
        }
    }
    let home = home.and_then(|home| paths::real(&home).ok());
    let writable: Vec<_> =
        policy.write.iter().chain([&policy.workdir]).flat_map(|path| paths::real(path)).collect();
    tools.retain(|tool| tool.exists() && is_safe_to_read(tool, home.as_deref(), &writable));
    SYSTEM.iter().map(PathBuf::from).chain(tools).collect()
}

/// The prefix that `folder` is the `bin` of. `~` and `~/.local` hold far more than an installation.
fn installation<'a>(folder: &'a Path, home: Option<&Path>) -> Option<&'a Path> {
    let prefix = folder.parent().filter(|_| folder.ends_with("bin"))?;
    (Some(prefix) != home && !prefix.ends_with(".local")).then_some(prefix)
}

/// A variable must not open the whole home folder, nor a place that an earlier task's link chose.
fn is_safe_to_read(tool: &Path, home: Option<&Path>, writable: &[PathBuf]) -> bool {
    let mut links = Vec::new();
    let Ok(real) = paths::trace(tool, &mut links, &|_| None) else { return false };
    let changeable = |path: &Path| writable.iter().any(|folder| path.starts_with(folder));
    !home.is_some_and(|home| home.starts_with(&real))
        && !changeable(&real)
        && !links.iter().any(|link| changeable(&link.path))
}

/// Credentials, which stay hidden even beneath a folder that the task may read.
pub(crate) fn secret(policy: &Policy) -> Vec<PathBuf> {
    let mut secrets: Vec<PathBuf> = SYSTEM_SECRETS.iter().map(PathBuf::from).collect();
    // Hiding has a cost without namespaces, so leave out what the system already denies us.
    secrets.retain(|secret| std::fs::File::open(secret).is_ok() || secret.join("..").exists());
    secrets.extend(policy.home().iter().flat_map(|home| HOME_SECRETS.iter().map(|secret| home.join(secret))));
    secrets.extend(
        cargo_home(policy)
            .iter()
            .flat_map(|cargo| [cargo.join("credentials"), cargo.join("credentials.toml")]),
    );
    secrets
}

pub(crate) fn holds_home(folder: &Path, policy: &Policy) -> bool {
    policy.home().and_then(|home| paths::real(&home).ok()).is_some_and(|home| home.starts_with(folder))
}

pub(crate) fn tool_root(policy: &Policy, (variable, usual): (&str, &str)) -> Option<PathBuf> {
    policy.env_path(variable).or_else(|| Some(policy.home()?.join(usual)))
}

pub(crate) fn cargo_home(policy: &Policy) -> Option<PathBuf> {
    tool_root(policy, ("CARGO_HOME", ".cargo"))
}
