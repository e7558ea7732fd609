//! Compiles the library that `rocemark exec` preloads. Stable Cargo cannot depend on a cdylib.

use std::env;
use std::error::Error;
use std::process::Command;

/// A link to `roce-preload/src`, so that `cargo package` takes those files along.
const SOURCES: &str = "preload";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([
        &format!("{SOURCES}/lib.rs"),
        "--crate-name=rocemark_tos",
        "--crate-type=cdylib",
        "--edition=2024",
        "--cfg=standalone",
    ]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    // Its few imports then carry no version, and bind to whatever C library the job has.
    rustc.args(["-Clink-arg=-nostdlib", "-Ctarget-feature=-crt-static"]);
    // glibc before 2.34 has `dlsym` in libdl. As an auxiliary library, that is loaded where it
    // exists; as a needed one, it would stop every program in an image that lacks the file.
    rustc.arg("-Clink-arg=-Wl,--auxiliary=libdl.so.2");
    rustc.args(["--target", &env::var("TARGET")?, "--out-dir", &env::var("OUT_DIR")?]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.status()?.success() {
        return Err("the preload library did not compile".into());
    }
    Ok(())
}
