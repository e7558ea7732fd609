#![no_main]

use roce_audit::config::manifest::parse;
use roce_audit::manifest;
use roce_model::listing::Listing;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(documents) = parse(text, "input") {
        let _ = manifest::check(&documents, &Default::default(), Listing::Whole);
    }
});
