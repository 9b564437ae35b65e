//! Puts the runner under the operating system's confinement.
