//! Real text for prompts, results and replies: the source of the installed Python packages.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The corpus size, which is far larger than any compression window or cache.
const TARGET_CORPUS_BYTES: usize = 64 << 20;
const MAX_EXCERPT_BYTES: usize = 1 << 20;

static CORPUS: LazyLock<String> = LazyLock::new(|| {
    let mut text = String::new();
    append_python_sources(&super::get_peers_directory(), &mut text);
    assert!(
        text.len() > 8 * MAX_EXCERPT_BYTES,
        "target/peers contains too little Python source for the corpus; start the benchmarks with benches/run"
    );
    text
});

/// Returns about `length` bytes of the corpus. The result is deterministic for a given `seed`.
pub fn get_excerpt(seed: u64, length: usize) -> &'static str {
    let start = CORPUS.floor_char_boundary(seed as usize % (CORPUS.len() - MAX_EXCERPT_BYTES));
    &CORPUS[start..CORPUS.floor_char_boundary(start + length)]
}

fn append_python_sources(directory: &Path, text: &mut String) {
    let mut entries: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::path);
    for entry in entries {
        let path = entry.path();
        if text.len() > TARGET_CORPUS_BYTES {
            return;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            append_python_sources(&path, text);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            *text += &fs::read_to_string(path).unwrap_or_default();
        }
    }
}
