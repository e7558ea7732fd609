//! Each way of installing gives a binary that works outside the checkout.

use crate::support::*;

fn package(extension: &str) -> String {
    let dist = std::env::var("ROCEMARK_DIST").expect("run this with `cargo xtask test shipping`");
    files_in(dist.as_ref()).into_iter().find(|file| file.ends_with(extension)).unwrap()
}

#[track_caller]
fn assert_works(binary: &str) {
    let dir = Dir::new();
    let run = |arguments: &str| {
        Ran::of(
            tool(&format!("{binary} {arguments} --format json"))
                .env_clear()
                .current_dir(dir.path("")),
        )
        .ok()
        .records()
    };
    assert!(run("demo --save saved.pcap").faults().contains(&"incast"));
    assert!(run("read saved.pcap").faults().contains(&"incast"));
}

#[test]
fn the_deb_installs_and_keeps_a_changed_policy() {
    need!(root, "dpkg", "systemd-analyze");
    let root = Dir::new();
    root.write("var/lib/dpkg/status", "");
    let dpkg = format!(
        "dpkg --root={} --log=/dev/null --force-depends --force-script-chrootless",
        root.path("")
    );
    sh(&format!("{dpkg} --install {}", package(".deb")));
    assert_works(&root.path("usr/bin/rocemark"));
    sh(&format!(
        "cd {}; test -x node-check -a -f node-problem-detector.json",
        root.path("usr/lib/rocemark")
    ));
    let shipped =
        roce_formats::stored::load_policy(root.path("etc/rocemark/policy.toml").as_ref()).unwrap();
    assert_eq!(
        roce_model::policy::Policy { text: String::new(), path: None, ..shipped },
        Default::default()
    );
    assert!(
        sh(&format!("zcat {}", root.path("usr/share/man/man1/rocemark-check-host.1.gz")))
            .contains("snapshot")
    );
    sh(&format!(
        ". {}; complete -p rocemark",
        root.path("usr/share/bash-completion/completions/rocemark")
    ));
    sh(&format!(
        "systemd-analyze security --offline=true --threshold=35 {}",
        root.path("usr/lib/systemd/system/rocemark.service")
    ));

    root.write("etc/rocemark/policy.toml", "mode = \"rewrite\"\n");
    sh(&format!("{dpkg} --install {}; {dpkg} --remove rocemark", package(".deb")));
    assert_eq!(root.read("etc/rocemark/policy.toml"), "mode = \"rewrite\"\n");
}

#[test]
fn an_upgrade_does_not_start_to_write_to_jobs() {
    need!(root, "dpkg");
    const OPTIONS: &str = "etc/rocemark/rocemark.env";
    let released = "# Add --rdma to record queue pairs.\nROCEMARK_OPTIONS=--interface en*";
    for (before, after) in [
        (None, "--rdma "),
        (Some((OPTIONS, format!("{released} --listen 9479\n"))), "--rdma=observe "),
        (Some((OPTIONS, format!("{released} --rdma=observe\n"))), "--rdma=observe "),
        (Some((OPTIONS, format!("{released}\n;OLD=--rdma\n"))), "--rdma=observe "),
        (Some(("etc/rocemark/policy.toml", "mode = 'rewrite'".into())), "--rdma=observe "),
        (Some((OPTIONS, format!("{released} --rdma\n"))), "--rdma "),
    ] {
        let root = Dir::new();
        root.write("var/lib/dpkg/status", "");
        before.iter().for_each(|(file, text)| drop(root.write(file, text)));
        // As it does unasked with a file that the site has not changed.
        let replacing = "--force-confnew --log=/dev/null --force-depends --force-script-chrootless";
        sh(&format!("dpkg --root={} {replacing} --install {}", root.path(""), package(".deb")));
        let options = root.read(OPTIONS);
        assert!(options.lines().last().unwrap().contains(after), "{before:?}: {options}");
        assert!(!std::fs::exists(root.path(&format!("{OPTIONS}.observe"))).unwrap());
    }
    assert!(sh(&format!("rpm -qp --scripts {}", package(".rpm"))).contains("preinstall"));
}

#[test]
fn the_package_keeps_an_older_history_for_root_and_its_group() {
    need!(root, "dpkg", "systemd-sysusers");
    let root = Dir::new();
    root.write("var/lib/dpkg/status", "");
    let history = root.write("var/lib/rocemark/history.db", "");
    let options = "--log=/dev/null --force-depends --force-script-chrootless";
    sh(&format!("dpkg --root={} {options} --install {}", root.path(""), package(".deb")));
    let group = sh(&format!("grep ^rocemark: {} | cut -d: -f3", root.path("etc/group")));
    let rights = sh(&format!("stat -c '%a %g' {} {history}", root.path("var/lib/rocemark")));
    assert_eq!(rights, format!("2750 {group}640 {group}"));
}

#[test]
fn the_rpm_installs_and_keeps_a_changed_policy() {
    need!(root, "rpm");
    let root = Dir::new();
    let install = format!(
        "rpm --root {} --upgrade --replacepkgs --nodeps --noscripts {}",
        root.path(""),
        package(".rpm")
    );
    sh(&install);
    assert_works(&root.path("usr/bin/rocemark"));
    root.write("etc/rocemark/policy.toml", "mode = \"rewrite\"\n");
    sh(&install);
    assert_eq!(root.read("etc/rocemark/policy.toml"), "mode = \"rewrite\"\n");
}

#[test]
fn the_tarball_and_cargo_install() {
    need!(root);
    let dir = Dir::new();
    sh(&format!("tar -xf {} -C {} --strip-components=1", package(".tar.gz"), dir.path("")));
    assert_works(&dir.path("usr/bin/rocemark"));
    assert_works(project("target/installed/bin/rocemark").to_str().unwrap());
}
