//! Whatever `why` may be given: tables, logs, pastes, traces, SONiC's databases and archives.
#![no_main]

use roce_formats::inputs::Location;
use rocemark::output::{html, trace};
use rocemark::sources::evidence::Evidence;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let policy = Default::default();
    let mut evidence = Evidence::new(&policy, None);
    evidence.builder.keeps_raw = true;
    for (number, mut file) in bytes.split(|byte| *byte == 0x1c).take(4).enumerate() {
        let _ = evidence.add(&format!("input_{number}"), &mut file, Location::Packed(0));
    }
    if let Ok((timeline, answer)) = evidence.explain(None, None) {
        html::why::write(std::io::sink(), &timeline, &answer, &policy, &Default::default())
            .unwrap();
        trace::write(std::io::sink(), &timeline, &answer, &Default::default()).unwrap();
    }
});
