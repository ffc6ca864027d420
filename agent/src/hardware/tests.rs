//! The erases against scripted drives. The commands are spelt out as numbers, apart from the code
//! that makes them.

use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod::{self, Format, Sanitize, SecureErase};

use super::ata::Ata;
use super::nvme::Nvme;
use super::passthrough::{NvmeCommand, Port, Transfer};
use super::{Erase, EraseError, Progress, scsi};

const BYTES: u64 = 8 << 20;

/// It is namespace 2 to NVMe commands, and also answers ATA ones.
struct Script {
    file: File,
    /// Bytes of the controller's and the namespace's data.
    controller: Vec<(usize, u8)>,
    namespace: Vec<(usize, u8)>,
    active: Vec<u32>,
    allocated: Vec<u32>,
    /// The sanitize log's states, last first.
    states: Mutex<Vec<u8>>,
    security: Mutex<u16>,
    erase_time: u16,
    /// The ATA commands that it aborts.
    aborts: Vec<u8>,
    lies: bool,
    /// The status with which it answers an NVMe erase, which it then does not do.
    erase_status: u16,
    critical_warning: u8,
    nvme_sent: Mutex<Vec<NvmeCommand>>,
    ata_sent: Mutex<Vec<(Vec<u8>, Vec<u8>)>>,
}

impl Script {
    /// It can do every erase.
    fn new() -> Self {
        let file = tempfile::tempfile().unwrap();
        file.set_len(BYTES).unwrap();
        Self {
            file,
            controller: vec![(256, 0b1010), (328, 0b10), (516, 4)],
            namespace: vec![],
            active: vec![2],
            allocated: vec![2],
            states: vec![1, 2, 2].into(),
            security: 1.into(),
            erase_time: 0,
            aborts: vec![],
            lies: false,
            erase_status: 0,
            critical_warning: 0,
            nvme_sent: Mutex::default(),
            ata_sent: Mutex::default(),
        }
    }

    fn wipe(&self) {
        if !self.lies {
            self.file.set_len(0).and_then(|()| self.file.set_len(BYTES)).unwrap();
        }
    }

    fn erase(&self, method: EraseMethod) -> Result<(), EraseError> {
        Erase::new(method, None).perform_through(self, &self.file, &Progress::default())
    }

    fn sent(&self, opcode: u8) -> Vec<(u32, u32)> {
        self.nvme_sent
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.opcode == opcode)
            .map(|it| (it.namespace, it.cdw10))
            .collect()
    }
}

impl Port for Script {
    fn namespace(&self) -> io::Result<u32> {
        Ok(2)
    }

    fn nvme(&self, command: NvmeCommand, data: &mut [u8], _: Duration) -> io::Result<(u16, u32)> {
        self.nvme_sent.lock().unwrap().push(command);
        let list = |ids: &[u32]| ids.iter().flat_map(|id| id.to_le_bytes()).enumerate().collect();
        let bytes = match (command.opcode, command.cdw10) {
            (0x06, 0x00) => self.namespace.clone(),
            (0x06, 0x01) => self.controller.clone(),
            (0x06, 0x02) => list(&self.active),
            (0x06, 0x10) => list(&self.allocated),
            (0x02, 0x007f_0081) => {
                vec![(1, 0x40), (2, self.states.lock().unwrap().pop().unwrap_or(2))]
            }
            (0x02, 0x007f_0002) => {
                let counts = [(48, 2), (129, 1), (144, 10), (160, 7), (216, 3), (224, 40)];
                [&[(0, self.critical_warning), (1, 0x34), (2, 0x01), (3, 99), (5, 3)][..], &counts]
                    .concat()
            }
            (0x80 | 0x84, _) if self.erase_status != 0 => return Ok((self.erase_status, 0)),
            (0x80 | 0x84, _) => (self.wipe(), vec![]).1,
            _ => return Ok((0x4001, 0)),
        };
        bytes.into_iter().for_each(|(offset, byte)| data[offset] = byte);
        Ok((0, 0))
    }

    fn scsi(&self, cdb: &[u8], data: Transfer, _: Duration) -> io::Result<Option<Vec<u8>>> {
        let sent = if let Transfer::ToDrive(data) = &data { data.to_vec() } else { vec![] };
        self.ata_sent.lock().unwrap().push((cdb.to_vec(), sent));
        if let [opcode, ..] = cdb
            && *opcode != 0x85
        {
            // Its caching page can be saved, and has the write cache on and the read cache off.
            if let Transfer::FromDrive(data) = data {
                data[..12].copy_from_slice(&[0, 26, 0, 0x10, 0, 0, 0, 0, 0x88, 18, 0b101, 9]);
            }
            return Ok(None);
        }
        let mut security = self.security.lock().unwrap();
        match (cdb[14], data) {
            (code, _) if self.aborts.contains(&code) => {
                return Ok(Some(vec![0x70, 0, 0x0b, 0x04, 0x51, 0, 0, 10, 0, 0, 0, 0, 0, 0]));
            }
            (0xec, Transfer::FromDrive(data)) => {
                data[256..258].copy_from_slice(&security.to_le_bytes());
                data[178..180].copy_from_slice(&self.erase_time.to_le_bytes());
                data[0] = 0x40;
            }
            (0xf1, _) => *security |= 2,
            (0xf4, _) => (*security &= !2, self.wipe()).1,
            (0xf6, _) => *security &= !2,
            // As a translator that always returns the registers.
            _ => {
                return Ok(Some(
                    [&[0x72, 1, 0, 0x1d, 0, 0, 0, 14, 9, 12][..], &[0; 11], &[0x50]].concat(),
                ));
            }
        }
        Ok(None)
    }
}

#[test]
fn a_format_erases_its_own_namespace_and_keeps_its_block_format_and_protection() {
    for (namespace, cdw10) in [(vec![], 0x200), (vec![(26, 0b011_0011), (29, 0b1001)], 0x1333)] {
        let drive = Script { namespace, ..Script::new() };
        assert_eq!(drive.erase(Format), Ok(()));
        assert_eq!(drive.sent(0x80), [(2, cdw10)]);
    }
}

#[test]
fn an_erase_that_would_take_another_namespace_is_not_offered() {
    let offered = |attributes, active: &[u32], allocated: &[u32]| {
        let mut drive =
            Script { active: active.into(), allocated: allocated.into(), ..Script::new() };
        drive.controller.push((524, attributes));
        Nvme::new(&drive).unwrap().erasing().unwrap()
    };
    assert_eq!(offered(0b11, &[2], &[2]).methods, [Format, Sanitize]);
    assert_eq!(offered(0b100, &[1, 2], &[1, 2]).methods, [Format]);
    for attributes in [0b01, 0b10] {
        assert_eq!(offered(attributes, &[1, 2], &[1, 2]).methods, []);
        let detached = offered(attributes, &[2], &[2, 3]);
        assert!(
            detached.methods.is_empty()
                && detached.obstacle.unwrap().contains("format would also erase namespace 3")
        );
    }
}

#[test]
fn a_controller_that_cannot_list_its_siblings_namespaces_is_not_sanitized() {
    let drive = Script {
        controller: vec![(76, 0b10), (256, 0b10), (328, 0b10), (516, 1)],
        ..Script::new()
    };
    assert_eq!(Nvme::new(&drive).unwrap().erasing().unwrap().methods, [Format]);
}

#[test]
fn a_sanitize_is_followed_to_its_end_its_failure_or_its_deadline() {
    let (drive, progress) = (Script::new(), Progress::default());
    assert_eq!(Erase::new(Sanitize, None).perform_through(&drive, &drive.file, &progress), Ok(()));
    assert_eq!((drive.sent(0x84), progress.get()), (vec![(0, 0x0a)], 0.25));

    let failing = Script { states: vec![3, 2].into(), ..Script::new() };
    assert!(failing.erase(Sanitize).unwrap_err().to_string().contains("sanitize failed"));
    let endless = Script { states: vec![].into(), ..Script::new() };
    assert!(
        Nvme::new(&endless)
            .unwrap()
            .sanitize(Duration::from_millis(20), &progress)
            .unwrap_err()
            .to_string()
            .contains("deadline")
    );
}

#[test]
fn a_secure_erase_sends_the_three_commands_of_the_standard() {
    let drive = Script::new();
    assert_eq!(drive.erase(SecureErase), Ok(()));
    let password = [&b"\0\0ssdrig"[..], &[0; 504]].concat();
    let cdb = |protocol, flags, count, code| {
        vec![0x85, protocol, flags, 0, 0, 0, count, 0, 0, 0, 0, 0, 0, 0x40, code, 0]
    };
    assert_eq!(
        *drive.ata_sent.lock().unwrap(),
        [
            (cdb(0x0a, 0x06, 1, 0xf1), password.clone()),
            (cdb(0x06, 0, 0, 0xf3), vec![]),
            (cdb(0x0a, 0x06, 1, 0xf4), password),
            (cdb(0x08, 0x0e, 1, 0xec), vec![])
        ]
    );
}

#[test]
fn a_secure_erase_that_is_aborted_leaves_no_password_or_says_how_to_clear_it() {
    let drive = Script { aborts: vec![0xf4], ..Script::new() };
    assert_eq!(
        drive.erase(SecureErase).unwrap_err(),
        EraseError::Refused("it refused SECURITY ERASE UNIT. It is not locked".into())
    );
    assert_eq!(*drive.security.lock().unwrap(), 1);
    let stuck = Script { aborts: vec![0xf4, 0xf6], ..Script::new() };
    let Err(EraseError::Failed(why)) = stuck.erase(SecureErase) else { panic!("it did not fail") };
    assert!(why.contains("hdparm --security-disable ssdrig"));
}

#[test]
fn a_frozen_or_locked_drive_has_no_secure_erase() {
    let erasing =
        |security: u16| Ata(&Script { security: security.into(), ..Script::new() }).erasing();
    assert_eq!([0x21, 0x00].map(|it| erasing(it).unwrap().methods), [vec![SecureErase], vec![]]);
    assert!(erasing(0x29).unwrap_err().contains("frozen"));
    assert!(erasing(0x27).unwrap_err().contains("has an ATA password"));
}

#[test]
fn a_deadline_follows_the_drives_own_estimate() {
    for (erase_time, minutes) in [(1, 30), (100, 400), (0x8000 | 300, 1200), (0, 1440), (255, 1440)]
    {
        let estimate = Ata(&Script { erase_time, ..Script::new() }).erase_estimate().unwrap();
        assert_eq!(Erase::new(SecureErase, estimate).deadline.as_secs(), minutes * 60);
    }
}

#[test]
fn an_erase_that_reports_success_and_erases_nothing_is_caught() {
    for method in [Format, Sanitize, SecureErase] {
        let error = Script { lies: true, ..Script::new() }.erase(method).unwrap_err().to_string();
        assert!(error.contains("64 of 64 marks are still on it"), "{error}");
    }
}

#[test]
fn the_health_log_is_read_in_its_own_units() {
    let health = Nvme::new(&Script::new()).unwrap().health().unwrap();
    assert_eq!(
        (health.temperature_c, health.wear_percent(), health.spare_percent),
        (Some(35), Some(3.0), Some(99))
    );
    assert_eq!((health.host_bytes_written, health.host_bytes_read), (Some(1_024_000), None));
    assert_eq!(
        (health.power_on_hours, health.unsafe_shutdowns, health.media_errors),
        (Some(256), Some(10), Some(7))
    );
}

#[test]
fn an_erase_that_the_drive_rejects_at_once_is_a_refusal_in_words_with_the_cure() {
    // The high bit is Do Not Retry, which drives set with these.
    for (status, words) in
        [(0x4001, "Invalid Command Opcode"), (0x4286, "Access Denied"), (0x410a, "Invalid Format")]
    {
        for method in [Format, Sanitize] {
            let answer = Script { erase_status: status, ..Script::new() }.erase(method);
            let Err(EraseError::Refused(why)) = answer else { panic!("{answer:?}") };
            assert!(why.contains(words), "{why}");
            assert!(why.contains("suspending and waking"), "{why}");
        }
    }
}

#[test]
fn an_erase_that_ends_in_an_internal_or_a_media_error_is_a_failure() {
    for status in [0x006, 0x280] {
        let answer = Script { erase_status: status, ..Script::new() }.erase(Format);
        assert!(matches!(answer, Err(EraseError::Failed(_))), "{answer:?}");
    }
}

#[test]
fn an_erase_that_the_kernel_forbids_is_a_refusal_and_one_that_times_out_is_not() {
    let error = |errno| EraseError::unanswered("Format NVM", &io::Error::from_raw_os_error(errno));
    assert!(matches!(error(libc::EACCES), EraseError::Refused(_)));
    assert!(matches!(error(libc::EINTR), EraseError::Failed(_)));
}

#[test]
fn a_temperature_warning_alone_is_no_failure() {
    let verdict = |critical_warning| {
        let drive = Script { critical_warning, ..Script::new() };
        let health = Nvme::new(&drive).unwrap().health().unwrap();
        (health.passed.unwrap(), health.temperature_warning.unwrap())
    };
    assert_eq!(
        [0, 0b010, 0b110, 0b001].map(verdict),
        [(true, false), (true, true), (false, true), (false, false)]
    );
}

#[test]
fn the_throttle_count_takes_in_the_transitions_and_the_time() {
    assert_eq!(Nvme::new(&Script::new()).unwrap().health().unwrap().throttle_count, Some(43));
}

#[test]
fn a_scsi_write_cache_is_set_without_saving_the_page() {
    let drive = Script::new();
    assert_eq!(scsi::set_write_cache(&drive, false), Ok(()));
    let (cdb, data) = drive.ata_sent.lock().unwrap().pop().unwrap();
    // Save Pages is the lowest bit of the second byte.
    assert_eq!(cdb, [0x55, 0x10, 0, 0, 0, 0, 0, 0, 28, 0]);
    assert_eq!(data, [&[0; 8][..], &[0x08, 18, 0b001, 9], &[0; 16]].concat());
}
