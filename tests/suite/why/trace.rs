//! The file of `why --trace`. `tests/system` has Perfetto read it.

use crate::fixtures::why_ticket::table_from;
use crate::support::*;

/// With what was said on standard error.
fn trace_of(inputs: &Dir) -> (Value, String) {
    let dir = Dir::new();
    let ran = rocemark(&format!("why {} --trace {}", inputs.path(""), dir.path("trace"))).ok();
    (dir.read("trace").parse().unwrap(), ran.err)
}

fn cause(trace: &Value) -> &Value {
    trace["traceEvents"].as_array().unwrap().iter().find(|it| it["cat"] == "causes").unwrap()
}

#[test]
fn its_base_is_that_of_pytorchs_profiler() {
    // As PyTorch 2.13 wrote it at that second.
    let (trace, err) = trace_of(&table_from(1_798_877_799));
    assert_eq!(trace["baseTimeNanoseconds"], 1_798_746_264_000_000_000u64);
    assert_has(cause(&trace), json!({"ts": 131_535_000_000u64, "dur": 60_000_000}));
    assert_eq!(err, "");
}

#[test]
fn without_a_wall_clock_it_says_so() {
    let (trace, err) = trace_of(&table_from(0));
    assert!(trace.get("baseTimeNanoseconds").is_none() && err.contains("no wall clock"), "{err}");
    assert!(trace["traceEvents"][0]["args"]["name"].as_str().unwrap().contains("no wall clock"));
    assert!(cause(&trace)["ts"] == 0 && cause(&trace)["args"]["start"] == "+0s");
}

#[test]
fn a_clock_that_is_wildly_wrong_breaks_neither_report() {
    let dir = Dir::new();
    for (name, time) in [("a.json", u64::MAX - 100_000), ("b.json", u64::MAX), ("c.json", 1 << 31)]
    {
        let mut host = hosts::snapshot("gpu0", 1);
        host["time"] = json!(time);
        host["ports"][0]["counters"] = json!({"port_xmit_data": time / 8});
        dir.write(name, host.to_string());
    }
    assert_eq!(trace_of(&dir).0["traceEvents"][0]["name"], "process_name");
    rocemark(&format!("why {} --html /dev/null", dir.path(""))).ok();
}

#[test]
fn it_overwrites_only_a_trace_of_ours() {
    let (inputs, dir) = (table_from(0), Dir::new());
    let why = |options: &str| rocemark(&format!("why {} {options}", inputs.path("")));
    let theirs = r#"{"schemaVersion": 1, "traceEvents": []}"#;
    why(&format!("--trace {}", dir.write("torch", theirs))).refused(&["--trace would overwrite"]);
    assert_eq!(dir.read("torch"), theirs);
    why(&format!("--trace {0} --html {0}", dir.path("both"))).refused(&["one file"]);
    // The second time, the first is among the inputs.
    let twice = [0, 1].map(|_| why(&format!("--trace {}", inputs.path("trace.json"))).ok().out);
    assert_eq!(twice[0].lines().next(), twice[1].lines().next());
}
