//! Tests of the guard on regular files. The system tests cover block devices.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

/// A temporary home with a 1 MiB file in it, which stands in for a drive.
pub struct TestHome {
    pub folder: TempDir,
    /// The path of the 1 MiB file.
    pub path: PathBuf,
    pub enrolments: Enrolments,
}

impl TestHome {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("disk.img");
        Enrolments::create_file(&path, 1 << 20).unwrap();
        Self { enrolments: Enrolments::in_home(folder.path()), folder, path }
    }

    /// Returns a home whose file is enrolled as `disk`.
    pub fn enrolled() -> Self {
        let home = Self::new();
        home.enroll();
        home
    }

    fn examine(&self, name: &str) -> Result<Candidate, Halt> {
        self.enrolments.examine(&self.path, name)
    }

    fn enroll_read_only(&self) {
        let candidate = self.enrolments.examine_read_only(&self.path, "disk").unwrap();
        self.enrolments.add(candidate).unwrap();
    }

    fn enroll(&self) {
        self.enrolments.add(self.examine("disk").unwrap()).unwrap();
    }

    /// Opens the file as another program would, without going through the guard.
    fn open_directly(&self) -> File {
        File::options().write(true).open(&self.path).unwrap()
    }

    /// Tries to claim `disk`, asserts that it is refused, and returns the reason.
    fn refusal(&self) -> String {
        let halt = self.enrolments.claim("disk", None).unwrap_err();
        assert_eq!(halt.outcome, Outcome::Refused);
        halt.reason
    }
}

#[test]
fn a_drive_has_one_holder_at_a_time() {
    let home = TestHome::enrolled();
    let claim = home.enrolments.claim("disk", None).unwrap();
    assert!(home.refusal().contains("in use"));
    drop(claim);
    home.enrolments.claim("disk", None).unwrap();
}

#[test]
fn only_an_enrolled_name_can_be_claimed() {
    let home = TestHome::enrolled();
    for name in ["other", "../drives/disk", home.path.to_str().unwrap()] {
        assert_eq!(home.enrolments.claim(name, None).unwrap_err().outcome, Outcome::Refused);
    }
    home.enrolments.remove("disk").unwrap();
    assert!(home.refusal().contains("not the name of a drive enrolled here"));
}

#[test]
fn a_file_that_was_deleted_replaced_or_resized_is_refused() {
    let home = TestHome::enrolled();
    home.open_directly().set_len(2 << 20).unwrap();
    assert!(home.refusal().contains("had 1048576 when it was enrolled"));

    let replacement = home.folder.path().join("replacement");
    Enrolments::create_file(&replacement, 1 << 20).unwrap();
    fs::remove_file(&home.path).unwrap();
    assert!(home.refusal().contains("does not exist"));
    assert!(!home.path.exists());

    std::os::unix::fs::symlink(&replacement, &home.path).unwrap();
    assert!(home.refusal().contains("not the one that was enrolled"));
    fs::rename(&replacement, &home.path).unwrap();
    assert!(home.refusal().contains("not the one that was enrolled"));
}

#[test]
fn a_file_system_that_came_after_the_enrolment_is_refused_until_it_is_enrolled_again() {
    let home = TestHome::enrolled();
    home.open_directly().write_all_at(b"XFSB first", 0).unwrap();
    assert!(home.refusal().contains("an XFS file system"));
    home.enroll();
    home.enrolments.claim("disk", None).unwrap();
    home.open_directly().write_all_at(b"XFSB second", 0).unwrap();
    assert!(home.refusal().contains("an XFS file system"));
}

#[test]
fn a_file_system_that_came_later_inside_an_old_partition_table_is_refused() {
    let home = TestHome::new();
    home.open_directly().set_len(2 << 20).unwrap();
    home.open_directly().write_all_at(b"EFI PART", 512).unwrap();
    home.enroll();
    home.open_directly().write_all_at(b"XFSB", 1 << 20).unwrap();
    assert!(home.refusal().contains("an XFS file system in its first partition"));
}

#[test]
fn test_data_that_contains_a_short_magic_number_is_not_a_signature() {
    let home = TestHome::enrolled();
    let mut data = vec![0; 8192];
    crate::pattern::Pattern::with_nonce(7).fill(&mut data, 0, 1, 512);
    // These are the magic numbers of an MBR and of an ext superblock.
    data[510..512].copy_from_slice(&[0x55, 0xaa]);
    data[1080..1082].copy_from_slice(&[0x53, 0xef]);
    home.open_directly().write_all_at(&data, 0).unwrap();
    home.enrolments.claim("disk", None).unwrap();
}

#[test]
fn a_short_pattern_that_repeats_a_weak_magic_number_is_not_a_signature() {
    let home = TestHome::enrolled();
    for pattern in [&b"JM"[..], b"HM\x01\x00", b"+UD\x00", b"\x7f\x13\x00\x00"] {
        home.open_directly().write_all_at(&pattern.repeat((1 << 20) / pattern.len()), 0).unwrap();
        home.enrolments.claim("disk", None).unwrap();
    }
}

#[test]
fn one_byte_far_into_a_sparse_file_counts_as_data() {
    let home = TestHome::new();
    home.open_directly().set_len(1 << 36).unwrap();
    assert!(!home.examine("disk").unwrap().contents.unwrap().holds_data);
    home.open_directly().write_all_at(&[0; 4096], 12_340_000_000).unwrap();
    home.open_directly().write_all_at(b"x", 12_345_678_901).unwrap();
    assert!(home.examine("disk").unwrap().contents.unwrap().holds_data);
}

#[test]
fn a_drive_has_one_name_and_a_name_has_one_drive() {
    let home = TestHome::enrolled();
    assert!(home.examine("twin").unwrap_err().reason.contains("enrolled already, as disk"));
    let taken = home.enrolments.check_name("DISK", &home.folder.path().join("other.img"));
    assert!(taken.unwrap_err().reason.contains("is taken"));
}

#[test]
fn a_name_does_not_pass_to_another_drive_during_a_run() {
    let home = TestHome::enrolled();
    let claim = home.enrolments.claim("disk", None).unwrap();
    let other = home.path.with_file_name("other.img");
    Enrolments::create_file(&other, 1 << 20).unwrap();
    let mut candidate = home.enrolments.examine(&other, "spare").unwrap();
    home.enrolments.remove("disk").unwrap();
    assert!(home.enrolments.examine(&other, "disk").unwrap_err().reason.contains("is in use"));

    // If the name is made to point at the other drive anyway, the run notices.
    candidate.enrolment.name = "disk".into();
    candidate.enrolment.save(claim.records().unwrap()).unwrap();
    assert!(claim.is_unenrolled());
}

#[test]
fn creating_a_file_never_replaces_an_existing_one() {
    let home = TestHome::new();
    assert_eq!(Enrolments::create_file(&home.path, 4 << 20).unwrap_err().outcome, Outcome::Refused);
    assert_eq!(home.path.metadata().unwrap().len(), 1 << 20);
}

#[test]
fn an_enrolment_of_a_newer_format_is_refused() {
    let home = TestHome::enrolled();
    let path = home.folder.path().join("drives/disk.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("format = 1", "format = 2"))
        .unwrap();
    assert!(home.refusal().contains("has format 2"));
}

#[test]
fn a_watch_notices_a_file_that_was_truncated_and_grew_back_or_was_deleted() {
    let home = TestHome::enrolled();
    let claim = home.enrolments.claim("disk", None).unwrap();
    home.open_directly().write_all_at(&[1; 1 << 20], 0).unwrap();
    let mut watch = claim.watch(FreedBlocks::Unexpected);
    assert_eq!(watch.check(), Ok(()));
    home.open_directly().set_len(0).unwrap();
    assert!(watch.check().unwrap_err().contains("size"));
    home.open_directly().set_len(1 << 20).unwrap();
    assert!(watch.check().unwrap_err().contains("truncated"));
    fs::remove_file(&home.path).unwrap();
    assert!(claim.watch(FreedBlocks::Unexpected).check().unwrap_err().contains("deleted"));
}

#[test]
fn a_read_only_claim_has_a_descriptor_that_cannot_write_and_gives_out_no_other() {
    let home = TestHome::new();
    home.enroll_read_only();
    let by_name = home.enrolments.claim("disk", None).unwrap();
    assert_cannot_write(&by_name);
    drop(by_name);

    // A path is only read, even if it is enrolled for writing.
    let writable = TestHome::enrolled();
    assert_cannot_write(&writable.enrolments.claim_path(&writable.path).unwrap());
}

fn assert_cannot_write(claim: &Claim) {
    let watch = claim.watch(FreedBlocks::Unexpected);
    assert!(watch.writable_file().is_none());
    let error = watch.file().write_at(&[1; 4096], 0).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EBADF));
    assert!(claim.confirm_writable().is_err());
}

#[test]
fn either_mark_keeps_an_enrolment_read_only() {
    let home = TestHome::new();
    home.enroll_read_only();
    let path = home.folder.path().join("drives/disk.toml");
    let stored = fs::read_to_string(&path).unwrap();
    let (_checksum, text) = stored.split_once('\n').unwrap();

    // The second mark is 1 MiB plus 2^62.
    for (mark, unmarked) in [("read-only:", ""), ("4611686018428436480", "1048576")] {
        assert!(text.contains(mark), "{text}");
        fs::write(&path, text.replace(mark, unmarked)).unwrap();
        let enrolment = home.enrolments.get("disk").unwrap();
        assert!(enrolment.is_read_only);
        assert_eq!(enrolment.path, home.path.canonicalize().unwrap());
        assert_eq!(enrolment.facts.size_bytes, 1 << 20);
    }
}

#[test]
fn a_drive_that_became_read_only_while_the_user_decided_is_not_enrolled_for_writing() {
    let home = TestHome::new();
    let writable = home.examine("other").unwrap();
    home.enroll_read_only();
    assert!(home.enrolments.add(writable).unwrap_err().reason.contains("enrolled read-only"));
}

#[test]
fn a_file_that_is_only_read_may_grow_but_not_shrink() {
    let home = TestHome::new();
    let claim = home.enrolments.claim_path(&home.path).unwrap();
    home.open_directly().set_len(2 << 20).unwrap();
    assert_eq!(claim.confirm_identity(), Ok(()));
    home.open_directly().set_len(4096).unwrap();
    assert!(claim.confirm_identity().unwrap_err().contains("to 4096 bytes"));
}

#[test]
fn a_name_that_is_made_from_a_path_is_valid_and_is_no_enrolled_drives() {
    let home = TestHome::enrolled();
    let name = |path: &str| home.enrolments.unused_name(path.as_ref());
    assert_eq!(name("/dev/nvme0n1"), "nvme0n1");
    assert_eq!(name("/mnt/.my <b>files"), "my--b-files");
    assert_eq!(name("/mnt/disk"), "disk-2");
    assert_eq!(name("/"), "bench");
}

#[test]
fn an_erase_waits_for_a_health_reading_and_no_reading_starts_during_it() {
    let home = TestHome::enrolled();
    let claim = home.enrolments.claim("disk", None).unwrap();
    let records = home.enrolments.records("disk");
    let reading = records.delay_erases().unwrap();

    std::thread::scope(|scope| {
        let quarantine = Quarantine::new("it is erasing".into(), true);
        let erase = scope.spawn(|| records.set_quarantine(Some(quarantine)));
        while !records.has_unfinished_erase() {
            std::thread::yield_now();
        }
        for origin in [Origin::Local, Origin::Remote] {
            let health = home.enrolments.health("disk", origin).unwrap();
            assert_eq!(health.unknown_because.unwrap(), "it is being erased");
            assert_eq!(
                home.enrolments.release("disk", origin).unwrap_err().outcome,
                Outcome::Refused
            );
        }

        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(!erase.is_finished());
        drop(reading);
        erase.join().unwrap().unwrap();
    });
    drop(claim);
}

#[test]
fn labelling_never_brings_back_a_drive_that_is_being_unenrolled() {
    for _ in 0..10 {
        let home = TestHome::enrolled();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..5 {
                    let set = [("count".to_owned(), number.to_string())].into();
                    let change = ssdrig_model::labels::LabelChange { set, remove: Vec::new() };
                    let _ = home.enrolments.label("disk", &change, Origin::Remote);
                }
            });
            while home.enrolments.get("disk").unwrap().labels.is_empty() {
                std::thread::yield_now();
            }
            home.enrolments.remove("disk").unwrap();
        });
        assert_eq!(home.enrolments.list(), []);
    }
}
