//! What a job needs to use verbs at all. The images are made of this machine's own libibverbs.

use crate::fixtures::check_job::check;
use crate::fixtures::check_job_needs::*;
use crate::support::hosts::Tree;
use crate::support::*;

/// Copies files of this machine to the same places in the image.
fn install(tree: &Tree, files: &str) {
    sh(&format!("cd /; cp -a --parents {} {}", files.replace("LIB", &libraries()), tree.root()));
}

#[test]
fn an_image_needs_the_library_its_provider_and_the_file_that_names_it() {
    need!("ibv_devices");
    let tree = image();
    check(&tree, JOB).assert_finding(
        "verbs-library",
        "fail",
        &["falls back to TCP", "libibverbs1"],
    );
    assert!(check(&tree, "NCCL_NET=Socket").all(json!({"id": "verbs-library"})).is_empty());

    install(&tree, "LIB/libibverbs.so.1");
    check(&tree, JOB).assert_finding("verbs-library", "fail", &[]);
    install(&tree, "LIB/libibverbs.so.1* LIB/libibverbs/librxe-*");
    // The provider of another release of libibverbs is never opened.
    tree.0.write(&format!("{}/libibverbs/libmlx5-rdmav25.so", libraries()), "");
    check(&tree, JOB).assert_finding("verbs-provider", "fail", &["mlx5_0", "libmlx5-rdmav"]);
    // This is a link to the next.
    install(&tree, "LIB/libibverbs/libmlx5-*");
    check(&tree, JOB).assert_finding("verbs-provider", "fail", &["libmlx5-rdmav"]);
    install(&tree, "LIB/libmlx5.so.1*");
    check(&tree, JOB).assert_finding("verbs-provider", "warn", &["/etc/libibverbs.d"]);
    assert_eq!(check(&tree, &format!("{JOB} RDMAV_DRIVERS=mlx5")).faults(), [""; 0]);
    install(&tree, "etc/libibverbs.d/mlx5.driver");
    assert_eq!(check(&tree, JOB).faults(), [""; 0]);

    // A second kind of NIC is only left out, and Broadcom's own driver wants its own provider.
    tree.add_port("bnxt_re0", "ens2");
    check(&tree, JOB).assert_finding("verbs-provider", "warn", &["libbnxt_re-rdmav"]);
    install(&tree, "etc/libibverbs.d/bnxt_re.driver LIB/libibverbs/libbnxt_re-*");
    tree.0.write("sys/class/infiniband_verbs/uverbs1/ibdev", "bnxt_re0\n");
    for (abi, status) in [("1\n", "pass"), ("8\n", "unknown")] {
        tree.0.write("sys/class/infiniband_verbs/uverbs1/abi_version", abi);
        check(&tree, JOB).assert_finding("verbs-provider", status, &[]);
    }
}
