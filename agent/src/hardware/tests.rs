//! Tests of the erase, health and write-cache commands against a [`FakeDrive`]. The expected
//! commands are written as the specifications' numbers, independently of the code that builds them.

use std::io;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod::{Format, Sanitize, SecureErase};
use ssdrig_model::health::Health;

use super::ata::AtaDrive;
use super::fake_drive::{FakeDrive, ScsiCommand};
use super::nvme::NvmeDrive;
use super::{EraseError, EraseProgress, PreparedErase, scsi};

const FORMAT_NVM: u8 = 0x80;
const SANITIZE: u8 = 0x84;
const SECURITY_ERASE_UNIT: u8 = 0xf4;
const SECURITY_DISABLE_PASSWORD: u8 = 0xf6;

fn nvme_health(drive: &FakeDrive) -> Health {
    NvmeDrive::new(drive).unwrap().health().unwrap()
}

#[test]
fn a_format_erases_its_own_namespace_and_keeps_its_block_format_and_protection() {
    // Byte 26 is FLBAS, and byte 29 is DPS.
    let with_protection = vec![(26, 0b011_0011), (29, 0b1001)];
    for (identify_namespace, cdw10) in [(vec![], 0x200), (with_protection, 0x1333)] {
        let drive = FakeDrive { identify_namespace, ..FakeDrive::new() };
        assert_eq!(drive.erase(Format), Ok(()));
        assert_eq!(drive.nvme_commands_with(FORMAT_NVM), [(2, cdw10)]);
    }
}

#[test]
fn an_erase_that_would_reach_another_namespace_is_not_offered() {
    let support = |fna, active: &[u32], allocated: &[u32]| {
        let mut drive = FakeDrive {
            active_namespaces: active.into(),
            allocated_namespaces: allocated.into(),
            ..FakeDrive::new()
        };
        drive.identify_controller.push((524, fna));
        NvmeDrive::new(&drive).unwrap().erase_support().unwrap()
    };
    // Bits 0 and 1 of FNA each say that a format reaches every namespace. Bit 2 does not.
    assert_eq!(support(0b11, &[2], &[2]).methods, [Format, Sanitize]);
    assert_eq!(support(0b100, &[1, 2], &[1, 2]).methods, [Format]);
    for fna in [0b01, 0b10] {
        assert_eq!(support(fna, &[1, 2], &[1, 2]).methods, []);

        let with_detached = support(fna, &[2], &[2, 3]);
        assert_eq!(with_detached.methods, []);
        assert!(with_detached.obstacle.unwrap().contains("format would also erase namespace 3"));
    }
}

#[test]
fn a_controller_that_cannot_list_the_namespaces_of_other_controllers_is_not_sanitized() {
    let identify_controller = vec![
        (76, 0b10),  // CMIC: there may be other controllers
        (256, 0b10), // OACS: Format NVM, and no namespace management
        (328, 0b10), // SANICAP: block erase
        (516, 1),    // NN: one namespace
    ];
    let drive = FakeDrive { identify_controller, ..FakeDrive::new() };
    assert_eq!(NvmeDrive::new(&drive).unwrap().erase_support().unwrap().methods, [Format]);
}

#[test]
fn a_sanitize_is_polled_for_its_progress_until_it_completes() {
    let drive = FakeDrive::new();
    let progress = EraseProgress::default();
    assert_eq!(
        PreparedErase::new(Sanitize, None).perform_through(&drive, &drive.file, &progress),
        Ok(())
    );
    assert_eq!(drive.nvme_commands_with(SANITIZE), [(0, 0x0a)]);
    assert_eq!(progress.get(), 0.25);
}

#[test]
fn a_sanitize_fails_if_its_log_says_so() {
    let drive = FakeDrive { sanitize_statuses: vec![3, 2].into(), ..FakeDrive::new() };
    assert!(drive.erase(Sanitize).unwrap_err().to_string().contains("sanitize failed"));
}

#[test]
fn a_sanitize_that_never_ends_fails_at_its_deadline() {
    let drive = FakeDrive { sanitize_statuses: vec![].into(), ..FakeDrive::new() };
    let nvme = NvmeDrive::new(&drive).unwrap();
    let error = nvme.sanitize(Duration::from_millis(20), &EraseProgress::default()).unwrap_err();
    assert!(error.to_string().contains("deadline"));
}

#[test]
fn a_secure_erase_sends_the_three_commands_of_the_standard() {
    let drive = FakeDrive::new();
    assert_eq!(drive.erase(SecureErase), Ok(()));

    let password = [&b"\0\0ssdrig"[..], &[0; 504]].concat();
    let pass_through = |protocol, flags, count, code, data: &[u8]| ScsiCommand {
        cdb: vec![0x85, protocol, flags, 0, 0, 0, count, 0, 0, 0, 0, 0, 0, 0x40, code, 0],
        data: data.to_vec(),
    };
    let set_password = pass_through(0x0a, 0x06, 1, 0xf1, &password);
    let erase_prepare = pass_through(0x06, 0, 0, 0xf3, &[]);
    let erase_unit = pass_through(0x0a, 0x06, 1, 0xf4, &password);
    let identify_device = pass_through(0x08, 0x0e, 1, 0xec, &[]);
    assert_eq!(
        *drive.scsi_commands.lock().unwrap(),
        [set_password, erase_prepare, erase_unit, identify_device]
    );
}

#[test]
fn a_secure_erase_that_is_aborted_leaves_no_password() {
    let drive = FakeDrive { aborted_ata_commands: vec![SECURITY_ERASE_UNIT], ..FakeDrive::new() };
    assert_eq!(
        drive.erase(SecureErase).unwrap_err(),
        EraseError::Refused("it refused SECURITY ERASE UNIT. It is not locked".into())
    );
    assert_eq!(*drive.security_status.lock().unwrap(), 1);
}

#[test]
fn a_password_that_cannot_be_removed_is_a_failure_that_says_how_to_clear_it() {
    let aborted_ata_commands = vec![SECURITY_ERASE_UNIT, SECURITY_DISABLE_PASSWORD];
    let result = FakeDrive { aborted_ata_commands, ..FakeDrive::new() }.erase(SecureErase);
    let Err(EraseError::Failed(why)) = result else { panic!("{result:?}") };
    assert!(why.contains("hdparm --security-disable ssdrig"));
}

#[test]
fn a_frozen_or_locked_drive_has_no_secure_erase() {
    let support = |security_status: u16| {
        let drive = FakeDrive { security_status: security_status.into(), ..FakeDrive::new() };
        AtaDrive::new(&drive).erase_support()
    };
    assert_eq!(support(0x21).unwrap().methods, [SecureErase]);
    assert_eq!(support(0x00).unwrap().methods, []);
    assert!(support(0x29).unwrap_err().contains("frozen"));
    assert!(support(0x27).unwrap_err().contains("has an ATA password"));
}

#[test]
fn a_deadline_follows_the_drives_own_estimate() {
    let cases = [(1, 30), (100, 400), (0x8000 | 300, 1200), (0, 1440), (255, 1440)];
    for (erase_time, deadline_minutes) in cases {
        let drive = FakeDrive { erase_time, ..FakeDrive::new() };
        let estimate = AtaDrive::new(&drive).erase_estimate().unwrap();
        assert_eq!(
            PreparedErase::new(SecureErase, estimate).deadline.as_secs(),
            deadline_minutes * 60
        );
    }
}

#[test]
fn an_erase_that_reports_success_and_erases_nothing_is_caught() {
    for method in [Format, Sanitize, SecureErase] {
        let drive = FakeDrive { ignores_erase: true, ..FakeDrive::new() };
        let error = drive.erase(method).unwrap_err().to_string();
        let expected =
            "64 of the 64 test blocks that were written before the erase are still on it";
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_erase_that_the_drive_rejects_is_a_refusal_that_names_the_status_and_gives_advice() {
    // The high bit is Do Not Retry, which drives set with these statuses.
    let cases =
        [(0x4001, "Invalid Command Opcode"), (0x4286, "Access Denied"), (0x410a, "Invalid Format")];
    for (nvme_erase_status, status_name) in cases {
        for method in [Format, Sanitize] {
            let result = FakeDrive { nvme_erase_status, ..FakeDrive::new() }.erase(method);
            let Err(EraseError::Refused(why)) = result else { panic!("{result:?}") };
            assert!(why.contains(status_name), "{why}");
            assert!(why.contains("suspending and waking"), "{why}");
        }
    }
}

#[test]
fn an_erase_that_ends_in_an_internal_or_a_media_error_is_a_failure() {
    for nvme_erase_status in [0x006, 0x280] {
        let result = FakeDrive { nvme_erase_status, ..FakeDrive::new() }.erase(Format);
        assert!(matches!(result, Err(EraseError::Failed(_))), "{result:?}");
    }
}

#[test]
fn an_erase_that_the_kernel_forbids_is_a_refusal_and_one_that_times_out_is_not() {
    let error =
        |errno| EraseError::from_ioctl_error("Format NVM", &io::Error::from_raw_os_error(errno));
    assert!(matches!(error(libc::EACCES), EraseError::Refused(_)));
    assert!(matches!(error(libc::EINTR), EraseError::Failed(_)));
}

#[test]
fn the_health_log_is_converted_from_its_own_units() {
    let health = nvme_health(&FakeDrive::new());
    assert_eq!(health.temperature_c, Some(35));
    assert_eq!(health.wear_percent(), Some(3.0));
    assert_eq!(health.spare_percent, Some(99));
    assert_eq!(health.host_bytes_written, Some(1_024_000));
    assert_eq!(health.host_bytes_read, None);
    assert_eq!(health.power_on_hours, Some(256));
    assert_eq!(health.unsafe_shutdowns, Some(10));
    assert_eq!(health.media_errors, Some(7));
}

#[test]
fn a_temperature_warning_alone_is_not_a_failure() {
    // Bit 1 of Critical Warning is the one for temperature.
    let cases =
        [(0, true, false), (0b010, true, true), (0b110, false, true), (0b001, false, false)];
    for (critical_warning, passed, temperature_warning) in cases {
        let health = nvme_health(&FakeDrive { critical_warning, ..FakeDrive::new() });
        assert_eq!(health.passed, Some(passed), "{critical_warning:#b}");
        assert_eq!(health.temperature_warning, Some(temperature_warning), "{critical_warning:#b}");
    }
}

#[test]
fn the_throttle_count_is_the_sum_of_the_transitions_and_the_time() {
    assert_eq!(nvme_health(&FakeDrive::new()).throttle_count, Some(43));
}

#[test]
fn a_scsi_write_cache_is_set_without_saving_the_page() {
    let drive = FakeDrive::new();
    assert_eq!(scsi::set_write_cache(&drive, false), Ok(()));

    let mode_select = drive.scsi_commands.lock().unwrap().pop().unwrap();
    // Save Pages is the lowest bit of the second byte.
    assert_eq!(mode_select.cdb, [0x55, 0x10, 0, 0, 0, 0, 0, 0, 28, 0]);
    assert_eq!(mode_select.data, [&[0; 8][..], &[0x08, 18, 0b001, 9], &[0; 16]].concat());
}
