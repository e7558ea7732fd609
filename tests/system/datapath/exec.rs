//! `exec`: its library under real C libraries, where that is kept, and NCCL's control class.
//!
//! The programs in tests/preload are compiled against rdma-core's own headers, so the offsets and
//! sizes in them are not ours.

use std::path::Path;

use crate::fixtures::datapath_exec::*;
use crate::support::*;

/// A C compiler for one C library, and a directory for what it makes.
struct Toolchain {
    compiler: String,
    dir: Dir,
}

impl Toolchain {
    fn new(compiler: &str) -> Self {
        let program = compiler.split(' ').next().unwrap();
        require(command::has(program), program);
        require(Path::new("/usr/include/rdma/rdma_cma.h").exists(), "the headers of librdmacm");
        Self { compiler: compiler.into(), dir: Dir::new() }
    }

    /// The headers of rdma-core and Linux come after those of the C library.
    fn build(&self, output: &str, source: &str, options: &str) -> String {
        let directory = self.dir.path("");
        let source = project("tests/preload").join(source);
        sh(&format!(
            "cd {directory}; {} -idirafter /usr/include -idirafter /usr/include/$(gcc -dumpmachine) \
             -fPIC -o {output} {} -L. -Wl,-rpath,{directory} {options}",
            self.compiler,
            source.display()
        ));
        self.dir.path(output)
    }

    /// Builds the mock under both names, and returns the options that link to it.
    fn mock(&self, options: &str) -> &'static str {
        for name in ["libibverbs.so.1", "librdmacm.so.1"] {
            self.build(name, "mock.c", &format!("-shared -Wl,-soname,{name} {options}"));
        }
        "-Wl,--no-as-needed -l:libibverbs.so.1 -l:librdmacm.so.1"
    }
}

/// What job.c and the mock print. The mock fails every call with EDOM, which must reach the job.
fn transcript(forced: Option<u8>) -> String {
    let class = forced.unwrap_or(7);
    let option = forced.map_or(String::new(), |class| format!("cm class={class}\n"));
    let error = libc::EDOM;
    format!(
        "qp class={class} alternate=7 peer=9 last=5 rate=0\nresult={error} errno={error}\n\
         qp class={class} alternate={class} peer=9 last=5 rate=1000\nresult={error} errno={error}\n\
         qp class=7 alternate=7 peer=9 last=5 rate=0\nresult={error} errno={error}\n\
         ah class={class} port=2\nresult=0 errno={error}\n\
         {option}route timeout=500\nresult=-1 errno={error}\n"
    )
}

fn programs_start_and_get_their_class(toolchain: &Toolchain) {
    let plain = exec(&toolchain.build("plain", "plain.c", ""));
    assert_eq!(plain.out, "started\n");
    assert_eq!(plain.err, "");

    let versions = format!("-Wl,--version-script={}", project("tests/preload/mock.map").display());
    for options in [versions.as_str(), ""] {
        let mock = toolchain.mock(options);
        let linked = toolchain.build("job", "job.c", mock);
        assert_eq!(sh(&linked), transcript(None));
        assert_eq!(exec(&linked).out, transcript(Some(106)));

        // The job asks for 7, as NCCL's net plugin does for a control class of the user's.
        let own = sh(&format!("NCCL_IB_FIFO_TC=7 rocemark exec --tos 106 -- {linked}"));
        assert_eq!(own.replace("cm class=106\n", ""), transcript(None));

        let plugin = toolchain.build("plugin.so", "job.c", &format!("-shared {mock}"));
        let host = toolchain.build("host", "plugin_host.c", "-ldl");
        assert_eq!(exec(&format!("{host} {plugin}")).out, transcript(Some(106)));
    }

    let error = libc::ENOSYS;
    let failures =
        [error, error, error, 0, -1].map(|code| format!("result={code} errno={error}\n"));
    assert_eq!(
        exec(&toolchain.build("alone", "job.c", "-DWITHOUT_LIBRARY")).out,
        failures.concat()
    );
}

/// A tree with glibc 2.28, as in RHEL 8, where `dlsym` is still in libdl.
fn old_glibc() -> String {
    let in_project =
        format!("target/tools/glibc-2.28/{}-conda-linux-gnu/sysroot", std::env::consts::ARCH);
    let sysroot = project(&in_project);
    require(sysroot.join("lib64/libc-2.28.so").exists(), "glibc 2.28");
    sysroot.display().to_string()
}

#[test]
fn it_works_under_this_glibc() {
    let toolchain = Toolchain::new("gcc");
    programs_start_and_get_their_class(&toolchain);
}

#[test]
fn it_works_under_musl() {
    let toolchain = Toolchain::new("musl-gcc");
    programs_start_and_get_their_class(&toolchain);
}

#[test]
fn it_works_under_glibc_2_28() {
    let sysroot = old_glibc();
    let toolchain = Toolchain::new(&format!(
        "gcc --sysroot={sysroot} -B{sysroot}/usr/lib64 -L{sysroot}/lib64 -L{sysroot}/usr/lib64 \
         -Wl,--dynamic-linker={sysroot}/lib64/ld-2.28.so,--disable-new-dtags,-rpath,{sysroot}/lib64"
    ));
    programs_start_and_get_their_class(&toolchain);
    let loaded =
        exec(&format!("env LD_TRACE_LOADED_OBJECTS=1 {}", toolchain.dir.path("plain"))).out;
    for library in ["libc.so.6", "libdl.so.2"] {
        assert!(loaded.contains(&format!("{sysroot}/lib64/{library}")), "{loaded}");
    }
}

#[test]
fn a_program_starts_in_an_image_that_holds_only_what_it_links() {
    need!(root, "chroot", "ldd");
    let toolchain = Toolchain::new("gcc");
    let plain = toolchain.build("plain", "plain.c", "");
    let image = toolchain.dir.path("");
    let library = exec("printenv LD_PRELOAD").out;
    sh(&format!("cp -L --parents -t {image} $(ldd {plain} | grep -o '/[^ ]*') {library}"));
    let ran = exec(&format!("chroot {image} /plain"));
    assert_eq!(ran.out, "started\n");
    assert_eq!(ran.err, "");
}

#[test]
fn a_class_that_is_no_byte_changes_nothing() {
    let toolchain = Toolchain::new("gcc");
    let job = toolchain.build("job", "job.c", toolchain.mock(""));
    for setting in ["ROCEMARK_TOS=", "ROCEMARK_TOS=256", "ROCEMARK_TOS=x", "-u ROCEMARK_TOS"] {
        assert_eq!(exec(&format!("env {setting} {job}")).out, transcript(None), "{setting}");
    }
    assert_eq!(exec(&format!("env ROCEMARK_TOS=0 {job}")).out, transcript(Some(0)));
}

#[test]
fn attributes_of_a_later_libibverbs_pass_whole_with_one_warning() {
    let toolchain = Toolchain::new("gcc");
    let options = format!("-DFROM_THE_FUTURE {}", toolchain.mock(""));
    let ran = exec(&toolchain.build("job", "job.c", &options));
    assert!(ran.out.ends_with("qp class=7 alternate=7 peer=9 last=5 rate=0\n"), "{ran:?}");
    assert_eq!(ran.err.matches("keeps the job's own class").count(), 1, "{ran:?}");
}

#[test]
fn the_library_is_kept_only_below_directories_that_others_cannot_change() {
    need!(root);
    let dir = Dir::new();
    sh(&format!(
        "cd {}; umask 022
        mkdir -p open/inner group sticky theirs/inner taken/rocemark-0 loose/rocemark-0 linked safe
        chmod 777 open loose/rocemark-0; chmod 775 group; chmod 1777 sticky
        chown 1234 theirs taken/rocemark-0
        ln -s ../safe linked/rocemark-0; ln -s open/inner to-open; ln -s ../safe open/to-safe",
        dir.path("")
    ));
    let unsafe_places = ["open", "open/inner", "to-open", "group", "theirs/inner"];
    let unusable_places = ["taken", "loose", "linked", "$LIB", "a b", "a:b"];
    for tmpdir in unsafe_places.into_iter().chain(unusable_places) {
        let library = library_with(&dir, tmpdir);
        assert!(library.starts_with(&dir.path("home/.cache/rocemark-0/")), "{tmpdir}: {library}");
    }
    assert!(library_with(&dir, "sticky").starts_with(&dir.path("sticky/rocemark-0/")));
    assert!(library_with(&dir, "open/to-safe").starts_with(&dir.path("safe/rocemark-0/")));
}

#[test]
fn with_no_safe_place_the_job_does_not_start() {
    need!(root, "unshare");
    let script = "mount -t tmpfs -o noexec none /var/tmp; chmod 777 $TMPDIR; rocemark exec -- true";
    let dir = Dir::new();
    let mut command = tool("unshare --mount sh -ec");
    command.arg(script).env("TMPDIR", dir.path("")).env("HOME", dir.path(""));
    Ran::of(&mut command).refused(&["not sticky", "/var/tmp: it is mounted noexec", "set TMPDIR"]);
}

#[test]
fn in_a_user_namespace_the_hosts_directories_are_still_usable() {
    need!(root, "setpriv", "unshare");
    let dir = Dir::new();
    let copy = dir.path("rocemark");
    sh(&format!("cp {} {copy}; chmod 1777 {}", command::binary(), dir.path("")));
    let library = sh(&format!(
        "TMPDIR={} setpriv --reuid 1234 --regid 1234 --clear-groups unshare --map-root-user \
         {copy} exec -- printenv LD_PRELOAD",
        dir.path("")
    ));
    assert!(library.starts_with(&dir.path("rocemark-0/")), "{library}");
}

#[test]
fn the_draft_of_the_library_is_private_from_the_start() {
    need!("strace");
    let dir = Dir::new();
    let calls =
        sh(&format!("TMPDIR={} strace -e trace=%file rocemark exec -- true 2>&1", dir.path("")));
    let created: Vec<&str> = calls.lines().filter(|call| call.contains("O_CREAT")).collect();
    let [draft] = created[..] else { panic!("{calls}") };
    assert!(draft.contains("O_EXCL") && draft.contains(", 0600)"), "{draft}");
}
