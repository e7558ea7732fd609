#![no_main]

use rocemark::config::manifest::parse;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(documents) = parse(text, "input") {
        let _ = rocemark::checks::manifest::check(&documents, &Default::default());
    }
});
