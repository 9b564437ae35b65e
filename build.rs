//! Options for the linker that make a release build start sooner and map less, where they work.

use std::env::var;
use std::path::Path;
use std::process::Command;

const HOT_CODE: &str = "scripts/hot-code.ld";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={HOT_CODE}");
    if var("PROFILE")? != "release"
        || var("CARGO_CFG_TARGET_OS")? != "linux"
        || var("HOST")? != var("TARGET")?
    {
        return Ok(());
    }
    let program = Path::new(&var("OUT_DIR")?).join("trial");
    let source = program.with_extension("rs");
    std::fs::write(&source, "fn main() {}")?;
    // Packed relocations need glibc 2.36, and not every linker reads scripts.
    for option in [
        "-Wl,-z,pack-relative-relocs".into(),
        format!("-T{}/{HOT_CODE}", var("CARGO_MANIFEST_DIR")?),
        // With the unwinder inside, there is one library fewer to load.
        "-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state".into(),
    ] {
        let mut link = Command::new(var("RUSTC")?);
        link.args(var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
        link.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        link.arg(format!("-Clink-arg={option}")).arg(&source).arg("-o").arg(&program);
        if succeeds(&mut link) && succeeds(&mut Command::new(&program)) {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
    Ok(())
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}
