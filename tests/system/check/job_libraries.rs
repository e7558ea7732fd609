//! `check job` reads UCX's settings as `ucx_info` does.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::*;

/// What the real UCX makes of each transport's class, as the byte that it sends.
fn of_ucx_info(printed: &str, transport: &str) -> String {
    let start = format!("UCX_{}_TRAFFIC_CLASS=", transport.to_uppercase());
    match printed.lines().find_map(|line| line.strip_prefix(&start)).unwrap() {
        "auto" => "106".into(),
        "inf" => "255".into(),
        number => (number.parse::<u64>().unwrap() as u8).to_string(),
    }
}

#[test]
fn ucxs_variables_and_files_are_read_as_ucx_info_reads_them() {
    // Debian's is too old to have sections for one kind of machine.
    let ucx_info = project("target/tools/mpi/bin/ucx_info");
    require(ucx_info.exists(), "ucx_info");
    let name = prop::sample::select(vec![
        "IB", "RC", "DC", "UD", "RC_VERBS", "RC_MLX5", "DC_MLX5", "UD_MLX5",
    ])
    .prop_map(|prefix| format!("UCX_{prefix}_TRAFFIC_CLASS"));
    let value =
        prop::sample::select(vec!["106", "0", "0x6a", "0152", "-1", "AUTO", "inf", "362", "40k"]);
    let form = prop::sample::select(vec![
        "N=V\n",
        "N = V ; a comment\r\n",
        "N: V\n",
        "#N=V\n",
        "[other]\nCPU vendor=Fujitsu*\nN=V\n[all]\nN0=1\n",
        "[other]\nCPU vendor=*\nN=V\n",
    ]);
    let line = (name.clone(), value.clone(), form)
        .prop_map(|(name, value, form)| form.replacen('V', value, 1).replacen('N', &name, 1));
    let file = || prop::collection::vec(line.clone(), 0..4).prop_map(|lines| lines.concat());
    let inputs = (prop::collection::btree_map(name, value, 0..3), file(), file());

    let config = Config { cases: 48, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let compare = |(environment, in_home, in_place): (
        std::collections::BTreeMap<String, &str>,
        String,
        String,
    )| {
        let dir = Dir::new();
        dir.write("home/ucx.conf", in_home);
        dir.write("work/ucx.conf", in_place);
        let run = |line: &str| {
            Ran::of(
                tool(line)
                    .current_dir(dir.path("work"))
                    .env_remove("PWD")
                    .env("HOME", dir.path("home"))
                    .envs(&environment),
            )
        };
        let (real, ours) = (
            run(&format!("{} -c", ucx_info.display())).ok().out,
            run("rocemark check job --format json").records(),
        );
        for transport in ["rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5"] {
            let own = ours.all(json!({"subject": format!("UCX's {transport}")}));
            let finding =
                own.first().copied().unwrap_or_else(|| ours.one(json!({"subject": "UCX"})));
            prop_assert_eq!(
                finding["found"].as_str().unwrap(),
                of_ucx_info(&real, transport),
                "{}",
                transport
            );
        }
        Ok(())
    };
    runner.run(&inputs, compare).unwrap();
}
