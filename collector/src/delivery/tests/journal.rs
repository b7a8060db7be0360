use std::fs;

use blackreel_store::fs_util::{list_children, write_atomically};
use tempfile::TempDir;

use super::build_batch;
use crate::delivery::journal::{has_journal_files, load_batch, remove_journals, save_batch};
use crate::spool::LockedDirectory;

async fn create_directory() -> (TempDir, LockedDirectory) {
    let root = tempfile::tempdir().unwrap();
    let directory = LockedDirectory::acquire(root.path().to_owned()).await.unwrap();
    (root, directory)
}

fn list_file_names(directory: &LockedDirectory) -> Vec<String> {
    let paths = list_children(directory.path());
    paths.map(|path| path.file_name().unwrap().display().to_string()).collect()
}

#[tokio::test]
async fn journal_is_the_postcard_encoding_of_the_last_saved_batch() {
    let ((_root, directory), batch) = (create_directory().await, build_batch(2));
    save_batch(&build_batch(3), &directory).unwrap();
    save_batch(&batch, &directory).unwrap();

    assert_eq!(list_file_names(&directory), ["batch-2"]);
    let bytes = fs::read(directory.path().join("batch-2")).unwrap();
    assert_eq!(bytes, postcard::to_slice(&batch, &mut [0; 4096]).unwrap());
    assert_eq!(format!("{:?}", load_batch(&directory).unwrap()), format!("{batch:?}"));
}

#[tokio::test]
async fn journal_truncated_at_any_length_is_ignored() {
    let (_root, directory) = create_directory().await;
    save_batch(&build_batch(1), &directory).unwrap();
    let file = fs::File::options().write(true).open(directory.path().join("batch-2")).unwrap();
    for length in (0..file.metadata().unwrap().len()).rev() {
        file.set_len(length).unwrap();
        assert!(load_batch(&directory).is_none(), "loaded a journal of {length} bytes");
    }
}

#[tokio::test]
async fn format_1_journal_and_its_temporary_file_are_removed_but_never_loaded() {
    let (_root, directory) = create_directory().await;
    let locate_file = |name| directory.path().join(name);
    save_batch(&build_batch(1), &directory).unwrap();
    fs::rename(locate_file("batch-2"), locate_file("batch-1")).unwrap();
    fs::copy(locate_file("batch-1"), locate_file("batch-1.draft")).unwrap();
    fs::write(locate_file("00000001.segment"), "recordings").unwrap();

    assert!(load_batch(&directory).is_none());
    remove_journals(&directory).unwrap();
    assert_eq!(list_file_names(&directory), ["00000001.segment"]);
}

#[tokio::test]
async fn temporary_file_of_a_killed_write_is_removed() {
    let (_root, directory) = create_directory().await;
    let mut temporary_names = Vec::new();
    let write_result = write_atomically(&directory.path().join("batch-2"), |_| {
        temporary_names = list_file_names(&directory);
        Err(std::io::ErrorKind::StorageFull.into())
    });
    assert!(write_result.is_err() && list_file_names(&directory).is_empty());
    fs::write(directory.path().join(&temporary_names[0]), "partial batch").unwrap();

    assert!(has_journal_files(directory.path()) && load_batch(&directory).is_none());
    remove_journals(&directory).unwrap();
    assert!(list_file_names(&directory).is_empty());
}
