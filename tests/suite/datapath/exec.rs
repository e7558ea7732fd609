//! `exec`: where its library is kept, and NCCL's control class.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use crate::fixtures::datapath_exec::*;
use crate::support::*;

#[test]
fn a_library_that_others_could_change_is_replaced() {
    let dir = Dir::new();
    let library = library_with(&dir, "tmp");
    let content = fs::read(&library).unwrap();
    let assert_replaced = || {
        let before = fs::symlink_metadata(&library).unwrap();
        assert_eq!(library_with(&dir, "tmp"), library);
        let after = fs::symlink_metadata(&library).unwrap();
        assert_ne!(after.ino(), before.ino());
        assert_eq!(after.mode(), libc::S_IFREG | 0o644);
        assert!(fs::read(&library).unwrap() == content);
    };
    sh(&format!("chmod 666 {library}"));
    assert_replaced();
    fs::write(&library, "something else").unwrap();
    assert_replaced();
    fs::rename(&library, dir.path("elsewhere")).unwrap();
    symlink(dir.path("elsewhere"), &library).unwrap();
    assert_replaced();
    assert_eq!(files_in(Path::new(&library).parent().unwrap()), [library.as_str()]);
}

#[test]
fn nccls_control_class_follows_unless_the_user_chose_one() {
    let root = Dir::new();
    let seen = |environment: &str| {
        let ran = Ran::of(&mut tool(&format!(
            "env HOME=/home {environment} rocemark exec --root {} --tos 42 -- printenv NCCL_IB_FIFO_TC",
            root.path("")
        )));
        ran.out + &ran.err
    };
    assert_eq!(seen(""), "42\n");
    assert_eq!(seen("NCCL_IB_FIFO_TC=192"), "192\n");
    assert_eq!(seen("NCCL_IB_FIFO_TC="), "42\n");
    assert_eq!(seen("rocemark exec --tos 106 --"), "42\n", "the inner exec decides");

    root.write("etc/nccl.conf", "#NCCL_IB_FIFO_TC=192\nNCCL_IB_FIFO_TC = 192\n");
    assert_eq!(seen(""), "42\n", "NCCL reads neither line");
    root.write("own.conf", "NCCL_IB_FIFO_TC=192\n");
    assert_eq!(seen("NCCL_CONF_FILE=/own.conf"), "");
    root.write("home/.nccl.conf", "NCCL_IB_FIFO_TC=192\n");
    assert_eq!(seen(""), "");
    assert_eq!(seen("NCCL_CONF_FILE=/missing"), "42\n");
    root.write("etc/nccl.conf", "NCCL_DEBUG=WARN\nNCCL_IB_FIFO_TC=192\n");
    assert_eq!(seen("NCCL_CONF_FILE=/missing"), "");

    root.write("own.conf", "#\n".repeat(1 << 20));
    assert!(seen("NCCL_CONF_FILE=/own.conf").contains("NCCL_IB_FIFO_TC is left as it is"));
}
