//! Whatever `why` may be given: tables, logs, traces, SONiC's databases and archives.
#![no_main]

use rocemark::output::html;
use rocemark::sources::evidence::Evidence;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let policy = Default::default();
    let mut evidence = Evidence::new(&policy, None);
    for (number, mut file) in bytes.split(|byte| *byte == 0x1c).take(4).enumerate() {
        let _ = evidence.add(&format!("input_{number}"), &mut file, None, 0);
    }
    if let Ok(timeline) = evidence.finish() {
        let answer = roce_diagnose::explain::explain(&timeline, &policy.thresholds);
        html::why::write(std::io::sink(), &timeline, &answer, &Default::default()).unwrap();
    }
});
