//! Tests of the self-test commands and of the logs, in the cases that the guest's drives cannot
//! show. Commands and offsets are written as the specifications' numbers.

use std::time::Duration;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::self_test::SelfTestLength::{Extended, Short};
use ssdrig_model::self_test::SelfTestOutcome::{Failed, Passed, Unfinished};
use ssdrig_model::self_test::SelfTestResult;

use super::ata::AtaDrive;
use super::fake_drive::{FakeDrive, SparseBytes};
use super::nvme::NvmeDrive;

/// Returns a drive with these NVMe `logs`. Whether a drive has the OCP log is remembered by its
/// serial number, so each test that reads its health gives it another.
fn nvme_drive(serial: u8, logs: &[(u8, SparseBytes)]) -> FakeDrive {
    let mut drive = FakeDrive { nvme_logs: logs.iter().cloned().collect(), ..FakeDrive::new() };
    drive.identify_controller.push((4, serial));
    drive
}

/// Returns a drive with a self-test log, whose newest entry is the second, and has this `status`
/// and the failing LBA 0x04030201.
fn ata_drive(status: u8) -> FakeDrive {
    let smart_data = vec![(367, 0x11), (370, 1), (372, 2), (373, 0xff), (375, 0x2c), (376, 1)];
    let log = vec![(2, 1), (26, 2), (27, status), (31, 1), (32, 2), (33, 3), (34, 4), (508, 2)];
    let ata_blocks = [((0xb0, 0xd0, 0), smart_data), ((0xb0, 0xd5, 0x06), log)].into();
    FakeDrive { ata_blocks, ..FakeDrive::new() }
}

fn newest_ata_result(drive: &FakeDrive) -> SelfTestResult {
    AtaDrive::new(drive).self_test_log(512).unwrap().entries[0].results[0].clone()
}

#[test]
fn an_nvme_self_test_names_its_own_namespace_unless_it_is_the_only_one() {
    for (active_namespaces, namespace_id) in [(vec![2], u32::MAX), (vec![1, 2], 2)] {
        let drive = FakeDrive { active_namespaces, ..FakeDrive::new() };
        let nvme = NvmeDrive::new(&drive).unwrap();
        nvme.start_self_test(Short).unwrap();
        nvme.start_self_test(Extended).unwrap();
        nvme.abort_self_test().unwrap();
        assert_eq!(
            drive.nvme_commands_with(0x14),
            [0x1, 0x2, 0xf].map(|code| (namespace_id, code))
        );
    }
}

#[test]
fn only_result_0_of_an_nvme_self_test_is_a_pass_and_only_5_to_7_are_failures() {
    for code in 0..0xf {
        let drive = nvme_drive(0, &[(0x06, vec![(4, 0x10 | code), (5, 3)])]);
        let log = NvmeDrive::new(&drive).unwrap().self_test_log(512).unwrap();
        let result = &log.entries[0].results[0];
        let expected = match code {
            0 => Passed,
            5..=7 => Failed,
            _ => Unfinished,
        };
        assert_eq!(result.outcome, expected, "{code}");
        assert_eq!(result.failing_segment, if code == 7 { Some(3) } else { None }, "{code}");
    }
}

#[test]
fn an_nvme_failing_lba_is_given_only_if_it_is_valid_and_in_this_namespace() {
    for (valid_bits, namespace_id, lba) in [(0b11, 2, Some(9)), (0b11, 1, None), (0b01, 2, None)] {
        let entry = vec![(4, 0x27), (6, valid_bits), (16, namespace_id), (20, 9)];
        let drive = nvme_drive(0, &[(0x06, entry)]);
        let log = NvmeDrive::new(&drive).unwrap().self_test_log(512).unwrap();
        assert_eq!(log.entries[0].results[0].failing_address.map(|address| address.lba), lba);
    }
}

#[test]
fn ata_self_tests_are_smart_execute_off_line_immediate() {
    let drive = ata_drive(0);
    let ata = AtaDrive::new(&drive);
    ata.start_self_test(Short).unwrap();
    ata.start_self_test(Extended).unwrap();
    ata.abort_self_test().unwrap();

    let cdbs: Vec<_> = drive.scsi_commands.lock().unwrap().drain(..).map(|sent| sent.cdb).collect();
    let cdb = |test| [0x85, 6, 0, 0, 0xd4, 0, 0, 0, test, 0, 0x4f, 0, 0xc2, 0x40, 0xb0, 0];
    assert_eq!(cdbs, [1, 2, 127].map(cdb));
}

#[test]
fn an_ata_drive_gives_its_estimates_and_the_tenths_that_remain() {
    let mut drive = ata_drive(0);
    drive.ata_blocks.get_mut(&(0xb0, 0xd0, 0)).unwrap().push((363, 0xf5));
    let log = AtaDrive::new(&drive).self_test_log(512).unwrap();

    assert_eq!(log.share_done, Some(0.5));
    assert_eq!(log.short_estimate, Duration::from_secs(2 * 60));
    assert_eq!(log.extended_estimate, Some(Duration::from_secs(300 * 60)));
    assert!(AtaDrive::new(&drive).can_self_test());
    assert!(!AtaDrive::new(&FakeDrive::new()).can_self_test());
}

#[test]
fn only_status_0_of_an_ata_self_test_is_a_pass_and_only_3_to_8_are_failures() {
    for code in 0..0xf {
        let result = newest_ata_result(&ata_drive(code << 4));
        let expected = match code {
            0 => Passed,
            3..=8 => Failed,
            _ => Unfinished,
        };
        assert_eq!((result.length, result.outcome), (Extended, expected), "{code}");
    }
}

#[test]
fn a_large_ata_drives_failing_lba_comes_only_from_its_extended_log() {
    let lba = |drive: &FakeDrive| newest_ata_result(drive).failing_address.map(|at| at.lba);
    let mut drive = ata_drive(0x79);
    assert_eq!(lba(&drive), Some(0x0403_0201));

    // Words 100 to 103 of IDENTIFY DEVICE give the drive 2^33 sectors.
    drive.ata_blocks.insert((0xec, 0, 0), vec![(204, 2)]);
    assert_eq!(lba(&drive), None);

    // The newest entry is the twentieth, which is the first of the second page.
    drive.ata_blocks.insert((0x2f, 0, 0x0007), vec![(2, 20)]);
    drive.ata_blocks.insert((0x2f, 0, 0x0107), vec![(4, 2), (5, 0x79), (9, 5), (13, 1)]);
    assert_eq!(lba(&drive), Some(0x1_0000_0005));
}

#[test]
fn a_drive_that_lists_its_logs_is_not_asked_for_an_ocp_log_that_it_lacks() {
    let mut drive = nvme_drive(1, &[(0x00, vec![(4 * 0x02, 1)])]);
    drive.identify_controller.push((82, 2));
    assert_eq!(NvmeDrive::new(&drive).unwrap().health().unwrap().ocp, None);
    assert!(drive.nvme_commands_with(0x02).iter().all(|(_, cdw10)| cdw10 & 0xff != 0xc0));
}

#[test]
fn an_ocp_field_of_all_ones_is_unknown() {
    let guid = 0xafd5_14c9_7c6f_4f9c_a4f2_bfea_2810_afc5_u128.to_le_bytes();
    let mut page: SparseBytes = (496..).zip(guid).collect();
    page.extend([(32, 7), (38, 0xff), (39, 0xff), (40, 8), (128, 0xff), (129, 0xff)]);
    let health = NvmeDrive::new(&nvme_drive(2, &[(0xc0, page)])).unwrap().health().unwrap();

    let ocp = health.ocp.unwrap();
    assert_eq!((ocp.bad_user_blocks, ocp.bad_system_blocks), (None, Some(8)));
    assert_eq!(ocp.capacitor_health_percent, None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn no_page_of_any_log_causes_a_panic(bytes in prop::collection::vec(any::<u8>(), 1024)) {
        let page: SparseBytes = bytes.into_iter().enumerate().collect();
        let mut drive = nvme_drive(3, &[0x01, 0x02, 0x06, 0xc0].map(|id| (id, page.clone())));
        drive.identify_controller.push((262, 15));
        for command in [(0xb0, 0xd0, 0), (0xb0, 0xd5, 0x06), (0x2f, 0, 0x07), (0xec, 0, 0)] {
            drive.ata_blocks.insert(command, page[..512].to_vec());
        }

        let nvme = NvmeDrive::new(&drive).unwrap();
        prop_assert_eq!(nvme.health().unwrap().ocp, None);
        prop_assert!(nvme.logged_errors().unwrap().is_sorted_by(|a, b| a.number >= b.number));
        for log in [nvme.self_test_log(4096), AtaDrive::new(&drive).self_test_log(4096)] {
            let log = log.unwrap();
            prop_assert!(log.share_done.is_none_or(|share| (0.0..=1.0).contains(&share)));
            prop_assert_eq!(log.result_since(&log, Short, false), None);
        }
    }
}
