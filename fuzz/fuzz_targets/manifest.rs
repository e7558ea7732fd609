#![no_main]

use roce_model::listing::Listing;
use rocemark::audit::config::manifest::parse;
use rocemark::audit::manifest;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(documents) = parse(text, "input") {
        let _ = manifest::check(&documents, &Default::default(), Listing::Whole);
    }
});
