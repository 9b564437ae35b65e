//! Process trees, the sandbox and private git checkouts.
//!
//! A [`Sandbox`] runs a task's commands through a *keeper*: this same program, executed again, which
//! confines itself once and ends every descendant when its owner goes away. A program that makes
//! sandboxes therefore calls [`serve_if_keeper`] first thing in `main`.
//!
//! A test binary has libtest's `main`, so it puts this line at its root instead:
//!
//! ```ignore
//! midwatch_isolation::serve_keeper_before_main!();
//! ```

mod capture;
mod command;
#[cfg(unix)]
mod confine;
mod denial;
mod enforcement;
mod environment;
mod error;
mod files;
mod git;
mod hosts;
#[cfg(unix)]
mod keeper;
mod paths;
mod policy;
mod process;
mod protect;
#[cfg(unix)]
mod proxy;
mod rules;
mod sandbox;
#[cfg(windows)]
mod windows;

pub use command::{Command, Exit, Output};
pub use enforcement::{Enforcement, KernelLimits, probe};
pub use error::{Error, FileError};
pub use files::Files;
pub use git::{
    Bundle, Change, ChangeStatus, Checkout, CheckoutPlan, DIFF_CUT, GitError, Landing, Merge, Merged,
    Repository, branch_name, protected_paths,
};
pub use paths::remove_tree;
pub use policy::{Network, Policy};
pub use process::{Piped, Process, Reader, Writer};
pub use sandbox::Sandbox;

/// If this process was started as a keeper, serves its owner and exits. Otherwise returns at once.
pub fn serve_if_keeper() {
    #[cfg(unix)]
    if std::env::args_os().nth(1).is_some_and(|argument| argument == keeper::ARGUMENT) {
        keeper::serve();
    }
}

/// Calls [`serve_if_keeper`] before `main`, for test binaries.
#[macro_export]
macro_rules! serve_keeper_before_main {
    () => {
        #[cfg(unix)]
        const _: () = {
            extern "C" fn serve() {
                $crate::serve_if_keeper();
            }
            #[used]
            #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
            #[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
            static SERVE: extern "C" fn() = serve;
        };
    };
}
