use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

/// A home with a 1 MiB file in it.
pub struct Bench {
    pub home: TempDir,
    pub path: PathBuf,
    pub enrolments: Enrolments,
}

impl Bench {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("disk.img");
        Enrolments::create_file(&path, 1 << 20).unwrap();
        Self { enrolments: Enrolments::in_home(home.path()), home, path }
    }

    /// The file is enrolled as `disk`.
    pub fn enrolled() -> Self {
        let bench = Self::new();
        bench.enroll();
        bench
    }

    fn consider(&self, name: &str) -> Result<Candidate, Halt> {
        self.enrolments.consider(&self.path, name)
    }

    fn enroll(&self) {
        self.enrolments.add(self.consider("disk").unwrap()).unwrap();
    }

    fn open(&self) -> File {
        File::options().write(true).open(&self.path).unwrap()
    }

    fn refusal(&self) -> String {
        let halt = self.enrolments.claim("disk").unwrap_err();
        assert_eq!(halt.outcome, Outcome::Refused);
        halt.reason
    }
}

#[test]
fn a_drive_has_one_holder_at_a_time() {
    let bench = Bench::enrolled();
    let claim = bench.enrolments.claim("disk").unwrap();
    assert!(bench.refusal().contains("in use"));
    drop(claim);
    bench.enrolments.claim("disk").unwrap();
}

#[test]
fn only_an_enrolled_name_can_be_claimed() {
    let bench = Bench::enrolled();
    for name in ["other", "../drives/disk", bench.path.to_str().unwrap()] {
        assert_eq!(bench.enrolments.claim(name).unwrap_err().outcome, Outcome::Refused);
    }
    bench.enrolments.remove("disk").unwrap();
    assert!(bench.refusal().contains("not the name of a drive enrolled here"));
}

#[test]
fn a_file_that_was_deleted_replaced_or_resized_is_refused() {
    let bench = Bench::enrolled();
    bench.open().set_len(2 << 20).unwrap();
    assert!(bench.refusal().contains("had 1048576 when it was enrolled"));

    let stranger = bench.home.path().join("stranger");
    Enrolments::create_file(&stranger, 1 << 20).unwrap();
    fs::remove_file(&bench.path).unwrap();
    assert!(bench.refusal().contains("does not exist") && !bench.path.exists());
    std::os::unix::fs::symlink(&stranger, &bench.path).unwrap();
    assert!(bench.refusal().contains("not the one that was enrolled"));
    fs::rename(&stranger, &bench.path).unwrap();
    assert!(bench.refusal().contains("not the one that was enrolled"));
}

#[test]
fn a_file_system_that_came_after_the_enrolment_is_refused_until_it_too_is_given_up() {
    let bench = Bench::enrolled();
    bench.open().write_all_at(b"XFSB first", 0).unwrap();
    assert!(bench.refusal().contains("an XFS file system"));
    bench.enroll();
    bench.enrolments.claim("disk").unwrap();
    bench.open().write_all_at(b"XFSB second", 0).unwrap();
    assert!(bench.refusal().contains("an XFS file system"));
}

#[test]
fn a_file_system_that_came_later_inside_an_old_partition_table_is_refused() {
    let bench = Bench::new();
    bench.open().set_len(2 << 20).unwrap();
    bench.open().write_all_at(b"EFI PART", 512).unwrap();
    bench.enroll();
    bench.open().write_all_at(b"XFSB", 1 << 20).unwrap();
    assert!(bench.refusal().contains("an XFS file system in its first partition"));
}

#[test]
fn test_data_that_happens_on_a_short_magic_number_locks_nothing_out() {
    let bench = Bench::enrolled();
    let mut data = vec![0; 8192];
    crate::pattern::Pattern::with_nonce(7).fill(&mut data, 0, 1, 512);
    data[510..512].copy_from_slice(&[0x55, 0xaa]);
    data[1080..1082].copy_from_slice(&[0x53, 0xef]);
    bench.open().write_all_at(&data, 0).unwrap();
    bench.enrolments.claim("disk").unwrap();
}

#[test]
fn a_short_pattern_that_repeats_a_weak_magic_number_locks_nothing_out() {
    let bench = Bench::enrolled();
    for pattern in [&b"JM"[..], b"HM\x01\x00", b"+UD\x00", b"\x7f\x13\x00\x00"] {
        bench.open().write_all_at(&pattern.repeat((1 << 20) / pattern.len()), 0).unwrap();
        bench.enrolments.claim("disk").unwrap();
    }
}

#[test]
fn one_byte_far_into_a_sparse_file_counts_as_data() {
    let bench = Bench::new();
    bench.open().set_len(1 << 36).unwrap();
    assert!(!bench.consider("disk").unwrap().contents.holds_data);
    bench.open().write_all_at(&[0; 4096], 12_340_000_000).unwrap();
    bench.open().write_all_at(b"x", 12_345_678_901).unwrap();
    assert!(bench.consider("disk").unwrap().contents.holds_data);
}

#[test]
fn a_drive_has_one_name_and_a_name_has_one_drive() {
    let bench = Bench::enrolled();
    assert!(bench.consider("twin").unwrap_err().reason.contains("enrolled already, as disk"));
    let taken = bench.enrolments.check_name("DISK", &bench.home.path().join("other.img"));
    assert!(taken.unwrap_err().reason.contains("is taken"));
}

#[test]
fn a_name_does_not_pass_to_another_drive_under_a_run() {
    let bench = Bench::enrolled();
    let claim = bench.enrolments.claim("disk").unwrap();
    let other = bench.path.with_file_name("other.img");
    Enrolments::create_file(&other, 1 << 20).unwrap();
    let mut by_force = bench.enrolments.consider(&other, "spare").unwrap();
    bench.enrolments.remove("disk").unwrap();
    assert!(bench.enrolments.consider(&other, "disk").unwrap_err().reason.contains("is in use"));
    by_force.enrolment.name = "disk".into();
    by_force.enrolment.save(&claim.records).unwrap();
    assert!(claim.is_withdrawn());
}

#[test]
fn creating_never_touches_what_is_there() {
    let bench = Bench::new();
    assert_eq!(
        Enrolments::create_file(&bench.path, 4 << 20).unwrap_err().outcome,
        Outcome::Refused
    );
    assert_eq!(bench.path.metadata().unwrap().len(), 1 << 20);
}

#[test]
fn an_enrolment_of_a_newer_format_is_refused() {
    let bench = Bench::enrolled();
    let path = bench.home.path().join("drives/disk.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("format = 1", "format = 2"))
        .unwrap();
    assert!(bench.refusal().contains("has format 2"));
}

#[test]
fn a_watch_notices_a_file_that_was_truncated_and_grew_back_or_was_deleted() {
    let bench = Bench::enrolled();
    let claim = bench.enrolments.claim("disk").unwrap();
    bench.open().write_all_at(&[1; 1 << 20], 0).unwrap();
    let mut watch = claim.watch(false);
    assert_eq!(watch.check(), Ok(()));
    bench.open().set_len(0).unwrap();
    assert!(watch.check().unwrap_err().contains("size"));
    bench.open().set_len(1 << 20).unwrap();
    assert!(watch.check().unwrap_err().contains("truncated"));
    fs::remove_file(&bench.path).unwrap();
    assert!(claim.watch(false).check().unwrap_err().contains("deleted"));
}
