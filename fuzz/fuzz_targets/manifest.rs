#![no_main]

use rocemark::checks::{Listing, manifest};
use rocemark::config::manifest::parse;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(documents) = parse(text, "input") {
        let _ = manifest::check(&documents, &Default::default(), Listing::Whole);
    }
});
