//! Reads a text that may be large, with no second copy of it.

use std::io::Read;

use super::too_large;
use crate::input;
use anyhow::{Result, ensure};

const BLOCK_BYTES: u64 = 1 << 20;

/// Lines end in LF, and every kind of space is a plain one.
pub fn read(mut file: impl Read, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    file.by_ref().take(BLOCK_BYTES).read_to_end(&mut bytes)?;
    let mut decoder = input::decoder();
    let mut text = String::new();
    let mut follows_return = false;
    let mut total = 0;
    while !bytes.is_empty() {
        for block in bytes.chunks(BLOCK_BYTES as usize) {
            let room = decoder.max_utf8_buffer_length(block.len()).unwrap_or_default();
            let mut decoded = String::with_capacity(room);
            // With that room it takes the whole block.
            let _ = decoder.decode_to_string(block, &mut decoded, false);
            let rest =
                if follows_return && decoded.starts_with('\n') { &decoded[1..] } else { &decoded };
            follows_return = decoded.ends_with('\r');
            let plain = plain(rest);
            total += block.len();
            ensure!(total.max(text.len() + plain.len()) <= limit, too_large(limit));
            // Doubling would ask for up to twice the limit.
            text.reserve_exact(plain.len());
            text += &plain;
        }
        bytes = Vec::new();
        file.by_ref().take(BLOCK_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(text)
}

/// Mail, chat and web pages put no-break spaces and invisible marks into what is pasted.
fn plain(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.is_ascii() {
        return text;
    }
    let plain = |c: char| match c {
        '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}' => None,
        '\u{2011}' => Some('-'),
        _ if c.is_whitespace() && !c.is_ascii() => Some(' '),
        _ => Some(c),
    };
    text.chars().filter_map(plain).collect()
}
