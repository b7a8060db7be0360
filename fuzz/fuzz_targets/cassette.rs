//! The cassette reader. Checksums are recomputed first, so that mutated lines pass validation.

#![no_main]

use blackreel_protocol::cassette::Cassette;
use xxhash_rust::xxh3::xxh3_64_with_seed;

fn recompute_checksums(text: &str) -> String {
    let mut checksum = 0;
    let lines = text.lines().map(str::trim_ascii_end).filter(|line| !line.is_empty());
    let rewrite_line = |(number, line): (usize, &str)| match line.split_once(' ') {
        Some((keyword @ ("check" | "end"), _)) => format!("{keyword} {checksum:016x}\n"),
        _ => {
            checksum = if number == 0 { 0 } else { xxh3_64_with_seed(line.as_bytes(), checksum) };
            format!("{line}\n")
        }
    };
    lines.enumerate().map(rewrite_line).collect()
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    Cassette::parse(file).ok();
    let repaired_text = recompute_checksums(&String::from_utf8_lossy(file));
    if let Ok(cassette) = Cassette::parse(repaired_text.as_bytes()) {
        let round_tripped = Cassette::parse(cassette.to_string().as_bytes()).unwrap();
        assert!(round_tripped.iter_entries().eq(cassette.iter_entries()));
    }
});
