//! ATA's attributes and statistics.
//!
//! Vendors give one attribute number different meanings and units. smartctl's database knows them,
//! and puts the unit in the name, so only names are trusted here. An unknown name gives no figure.

use serde_json::Value;
use ssdrig_model::health::Health;
use ssdrig_model::units::{GIB, MIB};

#[derive(Clone, Copy)]
enum Unit {
    Bytes(u64),
    Sector,
    /// This is also what smartctl calls a count whose unit it does not know.
    SectorOrUnknown,
    /// Some firmware counts sectors under such a name.
    GibOrSector,
}

use Unit::{Bytes, GibOrSector, Sector, SectorOrUnknown};

/// In any unit of a mebibyte or more, a count this large is implausible, so it is of sectors.
const SURELY_SECTORS: u64 = 100_000_000;

/// No drive has moved this much, so the unit must be wrong.
const IMPLAUSIBLE_BYTES: u64 = 1 << 58;

/// Each list is in order of preference. GB is read as GiB, as most vendors mean it.
const HOST_WRITES: &[(&str, Unit)] = &[
    ("Host_Writes_MiB", Bytes(MIB)),
    ("Host_Writes_32MiB", Bytes(32 * MIB)),
    ("Host_Writes_GiB", Bytes(GIB)),
    ("Lifetime_Writes_GiB", Bytes(GIB)),
    ("Lifetime_Wts_Frm_Hst_GB", Bytes(GIB)),
    ("Total_Writes_GiB", Bytes(GIB)),
    ("Total_Writes_GB", GibOrSector),
    ("Total_Host_Sector_Write", Sector),
    ("Write_Sectors_Tot_Ct", Sector),
    ("Device_Sectors_Written", Sector),
    ("Total_LBAs_Written", SectorOrUnknown),
];
const HOST_READS: &[(&str, Unit)] = &[
    ("Host_Reads_MiB", Bytes(MIB)),
    ("Host_Reads_32MiB", Bytes(32 * MIB)),
    ("Host_Reads_GiB", Bytes(GIB)),
    ("Host_Reades_GiB", Bytes(GIB)),
    ("Lifetime_Reads_GiB", Bytes(GIB)),
    ("Lifetime_Rds_Frm_Hst_GB", Bytes(GIB)),
    ("Total_Reads_GiB", Bytes(GIB)),
    ("Total_Reads_GB", GibOrSector),
    ("Read_Sectors_Tot_Ct", Sector),
    ("Total_LBAs_Read", SectorOrUnknown),
];
const FLASH_WRITES: &[(&str, Unit)] = &[
    ("NAND_Writes_32MiB", Bytes(32 * MIB)),
    ("Flash_Writes_32MiB", Bytes(32 * MIB)),
    ("NAND_Writes_1GiB", Bytes(GIB)),
    ("NAND_Writes_GiB", Bytes(GIB)),
    ("Flash_Writes_GiB", Bytes(GIB)),
    ("Total_NAND_Writes_GiB", Bytes(GIB)),
    ("Total_NAND_Prog_Ct_GiB", Bytes(GIB)),
    ("Lifetime_NAND_Prg_GiB", Bytes(GIB)),
    (COMPRESSED_FLASH_WRITES, Bytes(GIB)),
    ("Flash_Writes_LBAs", Sector),
    ("Flash_Writes_Sectors", Sector),
    ("Nand_Sectors_Written", Sector),
    ("NAND_Writes", Sector),
];
const COMPRESSED_FLASH_WRITES: &str = "Lifetime_Wts_To_Flsh_GB";

const MEDIA_ERRORS: &[&str] = &[
    "Reported_Uncorrect",
    "Uncorrectable_Error_Cnt",
    "Uncorrectable_ECC_Ct",
    "Uncorrectable_ECC_Cnt",
    "Uncorrectable_Err_Ct",
    "Uncorrectable_Sectors",
    "Uncorrectable_Sector_Ct",
    "Uncor_Read_Error_Ct",
    "Total_Unc_Read_Failures",
    "Lifetime_UECC_Ct",
    "Offline_Uncorrectable",
];
const REALLOCATED: &[&str] = &[
    "Reallocated_Sector_Ct",
    "Reallocate_NAND_Blk_Cnt",
    "Reallocated_Block_Count",
    "Retired_Block_Count",
];
const PENDING: &[&str] = &["Current_Pending_Sector", "Pending_Sector_Count"];
const UNSAFE_SHUTDOWNS: &[&str] = &[
    "Unsafe_Shutdown_Count",
    "Unexpect_Power_Loss_Ct",
    "Unexpect_Power_Loss",
    "Unexpect_PwrLoss_Ct",
    "Unexpected_Power_Loss",
    "Unexpected_Pwr_Loss_Ct",
    "Unexpected_Pwr_Loss_Cnt",
    "Unclean_Shutdown_Ct",
    "POR_Recovery_Count",
];

const LIFE_USED: &[&str] =
    &["Percent_Lifetime_Used", "Perc_Rated_Life_Used", "Drive_Life_Used%", "Percent_Life_Used"];
/// These have the life that is left in their raw or their normalised value, depending on the firmware.
const LIFE_LEFT: &[&str] = &[
    "SSD_Life_Left",
    "SSD_Life_Left_Perc",
    "Percent_Life_Remaining",
    "Remaining_Lifetime_Perc",
    "Lifetime_Remaining%",
    "Drive_Life_Remaining%",
    "Perc_Rated_Life_Remain",
    "Lifetime_Left",
    "PCT_Life_Remaining",
    "Remaining_Life",
];
/// The normalised values of these count down from 100, and stop at 1. Under other numbers, these
/// names mean other things.
const COUNTDOWNS: &[(&str, u64)] = &[
    ("Percent_Lifetime_Remain", 202),
    ("Media_Wearout_Indicator", 233),
    ("Wear_Leveling_Count", 177),
];

pub(super) fn health(report: &Value) -> Health {
    let report = Report(report);
    let host_bytes_written = report.host_bytes(HOST_WRITES, "Logical Sectors Written");
    // Some drives keep a dummy in the one or the other.
    let wear_percent =
        report.wear_percent().max(report.statistic("Percentage Used Endurance Indicator"));
    Health {
        host_bytes_written,
        host_bytes_read: report.host_bytes(HOST_READS, "Logical Sectors Read"),
        media_errors: report.most(MEDIA_ERRORS, "Number of Reported Uncorrectable Errors"),
        reallocated_sectors: report.most(REALLOCATED, "Number of Reallocated Logical Sectors"),
        pending_sectors: report.most(PENDING, "Number of Realloc. Candidate Logical Sectors"),
        wear_ppm: wear_percent.filter(|percent| *percent <= 255).map(|percent| percent * 10_000),
        unsafe_shutdowns: UNSAFE_SHUTDOWNS.iter().find_map(|name| report.raw(name)),
        flash_and_host_writes: report
            .programmed_pages()
            .or_else(|| report.flash_bytes(host_bytes_written?).zip(host_bytes_written)),
        ..Health::default()
    }
}

#[derive(Clone, Copy)]
struct Report<'a>(&'a Value);

impl<'a> Report<'a> {
    fn attribute(self, name: &str) -> Option<&'a Value> {
        self.0["ata_smart_attributes"]["table"].as_array()?.iter().find(|it| it["name"] == name)
    }

    /// A raw value may pack several numbers. Its text begins with the one that the name is about.
    fn raw(self, name: &str) -> Option<u64> {
        let raw = &self.attribute(name)?["raw"];
        raw["string"]
            .as_str()
            .and_then(|text| text.split([' ', '/']).next()?.parse().ok())
            .or(raw["value"].as_u64())
    }

    /// One of the Device Statistics, which the standard defines, and which not all drives keep.
    fn statistic(self, name: &str) -> Option<u64> {
        let pages = self.0["ata_device_statistics"]["pages"].as_array()?;
        let mut all = pages.iter().filter_map(|page| page["table"].as_array()).flatten();
        all.find(|it| it["name"] == name && it["flags"]["valid"] != false)?["value"].as_u64()
    }

    /// The highest of several counts of one thing, because a drive may keep only some of them up.
    fn most(self, attributes: &[&str], statistic: &str) -> Option<u64> {
        attributes.iter().filter_map(|name| self.raw(name)).chain(self.statistic(statistic)).max()
    }

    fn in_bytes(self, count: u64, unit: Unit) -> Option<u64> {
        let is_disk = self.0["rotation_rate"].as_u64() > Some(0);
        let unit_bytes = match unit {
            Bytes(bytes) => bytes,
            GibOrSector if count < SURELY_SECTORS => GIB,
            SectorOrUnknown if count < SURELY_SECTORS && !is_disk && !self.counts_lbas() => {
                return None;
            }
            _ => self.0["logical_block_size"].as_u64().unwrap_or(512),
        };
        count.checked_mul(unit_bytes).filter(|bytes| *bytes < IMPLAUSIBLE_BYTES)
    }

    /// Whether its LBAs are known to be LBAs: by its family, or because one of its two counts is too
    /// large for any other unit. A drive counts its reads and its writes alike.
    fn counts_lbas(self) -> bool {
        let family = self.0["model_family"].as_str().unwrap_or_default();
        let counts = ["Total_LBAs_Written", "Total_LBAs_Read"].map(|name| self.raw(name));
        ["Samsung", "Micron"].iter().any(|maker| family.contains(maker))
            || counts.iter().any(|count| *count >= Some(SURELY_SECTORS))
    }

    fn bytes(self, names: &[(&str, Unit)]) -> Option<u64> {
        names.iter().find_map(|(name, unit)| self.in_bytes(self.raw(name)?, *unit))
    }

    /// An attribute in sectors may have wrapped round, where the statistic has not.
    fn host_bytes(self, names: &[(&str, Unit)], statistic: &str) -> Option<u64> {
        let counted =
            self.statistic(statistic).and_then(|count| self.in_bytes(count, SectorOrUnknown));
        match self.bytes(names) {
            Some(bytes) if counted <= Some(2 * bytes) => Some(bytes),
            _ => counted,
        }
    }

    /// Less than the host wrote means that it leaves out an SLC cache, unless the drive compresses.
    fn flash_bytes(self, host_bytes: u64) -> Option<u64> {
        let by_cell = || {
            self.in_bytes(
                self.raw("NAND_GB_Written_TLC")?.checked_add(self.raw("NAND_GB_Written_SLC")?)?,
                Bytes(GIB),
            )
        };
        let compresses = self.attribute(COMPRESSED_FLASH_WRITES).is_some();
        self.bytes(FLASH_WRITES).or_else(by_cell).filter(|bytes| *bytes >= host_bytes || compresses)
    }

    /// Micron counts the pages that it programs for the host, and those that it programs for itself.
    fn programmed_pages(self) -> Option<(u64, u64)> {
        let host = self.raw("Host_Program_Page_Count")?;
        let own =
            self.raw("FTL_Program_Page_Count").or_else(|| self.raw("Bckgnd_Program_Page_Cnt"))?;
        Some((host.checked_add(own)?, host))
    }

    fn wear_percent(self) -> Option<u64> {
        if self.0["in_smartctl_database"] == false {
            return None;
        }
        if let Some(used) = LIFE_USED.iter().find_map(|name| self.raw(name)) {
            return Some(used);
        }
        let left = if let Some((name, attribute)) =
            LIFE_LEFT.iter().find_map(|name| Some((name, self.attribute(name)?)))
        {
            let is_raw = attribute["id"] == 169
                || self.0["model_family"].as_str().is_some_and(|it| it.starts_with("Phison"));
            match (attribute["value"].as_u64()?, self.raw(name)?) {
                (value, raw) if is_raw && (value == 100 || value.checked_add(raw) == Some(100)) => {
                    raw
                }
                (value, raw) if raw == value || !(2..=100).contains(&raw) => value,
                (100, raw) => raw,
                _ => return None,
            }
        } else {
            let countdown = COUNTDOWNS
                .iter()
                .find_map(|(name, id)| self.attribute(name).filter(|it| it["id"] == *id))?;
            countdown["value"].as_u64().map(|left| if left == 1 { 0 } else { left })?
        };
        100u64.checked_sub(left)
    }
}
