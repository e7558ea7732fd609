//! Reads a text that may be large, with no second copy of it.

use std::io::Read;

use anyhow::{Result, ensure};

use super::too_large;
use crate::input;

const BLOCK_BYTES: u64 = 1 << 20;

/// Lines end in LF, and every kind of space is a plain one.
pub fn read(mut file: impl Read, limit: usize) -> Result<String> {
    let mut decoder = input::decoder();
    let (mut text, mut block) = (String::new(), Vec::new());
    let mut follows_return = false;
    let mut total = 0;
    while file.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        let room = decoder.max_utf8_buffer_length(block.len()).unwrap_or_default();
        let mut decoded = String::with_capacity(room);
        // With that room it takes the whole block.
        let _ = decoder.decode_to_string(&block, &mut decoded, false);
        let plain =
            plain(decoded.strip_prefix('\n').filter(|_| follows_return).unwrap_or(&decoded));
        follows_return = decoded.ends_with('\r');
        total += block.len();
        ensure!(total.max(text.len() + plain.len()) <= limit, too_large(limit));
        // Doubling would ask for up to twice the limit.
        text.reserve_exact(plain.len());
        text += &plain;
        block.clear();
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
