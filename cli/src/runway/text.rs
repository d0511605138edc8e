//! The runway in words.

use forebay_client::proto::v1::{
    DiskRunway, Estimate, GroupRunway, Outlook, RunwayLimit, StreamRunway,
};

use crate::output;

const NO_RATE: &str = "unknown until there is a rate, in a few seconds";

pub fn stream_text(stream: &StreamRunway) -> String {
    format!("{}; {}", full_text(stream), held_text(stream))
}

pub(super) fn full_text(stream: &StreamRunway) -> String {
    let limit = match stream.limit() {
        RunwayLimit::MaxBytes => "below max-bytes",
        _ => "on the disk",
    };
    let outcome = match (outlook(stream.full), stream.drops_oldest) {
        (Outlook::Now, true) => "full, and dropping unread records".to_owned(),
        (Outlook::Later, true) => format!("starts to drop unread records {}", when(stream.full)),
        _ => fill_text(stream.full),
    };
    format!("{outcome} ({} of room {limit})", output::size(stream.room_bytes))
}

pub(super) fn held_text(stream: &StreamRunway) -> String {
    let held = output::size(stream.held_bytes);
    match stream.groups.first() {
        None => format!("{held} kept, since no group consumes it"),
        Some(_) if stream.held_bytes == 0 => "nothing held".to_owned(),
        Some(group) if group.lag == 0 => format!("{held} held by open transactions"),
        Some(_) => format!("{held} held by group {:?}", stream.held_by),
    }
}

pub(super) fn disk_text(disk: &DiskRunway) -> String {
    format!("{} ({} of room)", fill_text(disk.full), output::size(disk.room_bytes))
}

fn fill_text(full: Option<Estimate>) -> String {
    match outlook(full) {
        Outlook::Unknown => NO_RATE.to_owned(),
        Outlook::Now => "full, and pushing writers back".to_owned(),
        Outlook::Later => format!("full {}", when(full)),
        Outlook::Never => "not filling".to_owned(),
    }
}

pub fn group_text(group: &GroupRunway) -> String {
    let pace = records(group.records_per_second.unwrap_or_default());
    match outlook(group.caught_up) {
        _ if group.lost > 0 => {
            format!("lost {} to drop-oldest; seek it to go on", output::count(group.lost, "record"))
        }
        _ if group.stalled => format!("stalled; {}", resumed_text(group)),
        Outlook::Unknown => format!("when it catches up is {NO_RATE}"),
        Outlook::Now => "caught up".to_owned(),
        Outlook::Later => format!("catches up {}, at {pace}", when(group.caught_up)),
        Outlook::Never => format!("never catches up at {pace}"),
    }
}

fn resumed_text(group: &GroupRunway) -> String {
    let Some(last) = group.last_records_per_second.map(records) else {
        return "how fast it can go is unknown".to_owned();
    };
    let resumed = group.caught_up_if_resumed;
    match outlook(resumed) {
        Outlook::Unknown => {
            format!("it last kept up with {last}, and how much more it can do is unknown")
        }
        Outlook::Never => format!("at the {last} that it last managed, it would never catch up"),
        _ => format!("at the {last} that it last managed, it would catch up {}", when(resumed)),
    }
}

fn outlook(estimate: Option<Estimate>) -> Outlook {
    estimate.unwrap_or_default().outlook()
}

pub(super) fn when(estimate: Option<Estimate>) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let seconds = estimate.unwrap_or_default().seconds.ceil() as u64;
    match (outlook(estimate), seconds) {
        (Outlook::Unknown, _) => "unknown".to_owned(),
        (Outlook::Now, _) => "now".to_owned(),
        (Outlook::Never, _) => "never".to_owned(),
        (_, ..MINUTE) => format!("in {seconds}s"),
        (_, MINUTE..HOUR) => format!("in {}m {}s", seconds / MINUTE, seconds % MINUTE),
        (_, HOUR..DAY) => format!("in {}h {}m", seconds / HOUR, seconds % HOUR / MINUTE),
        _ if seconds <= 365 * DAY => format!("in {}d {}h", seconds / DAY, seconds % DAY / HOUR),
        _ => "in over a year".to_owned(),
    }
}

pub(super) fn limit_name(stream: &StreamRunway) -> &'static str {
    match stream.limit() {
        RunwayLimit::MaxBytes => "max-bytes",
        RunwayLimit::Disk => "disk",
        RunwayLimit::Unspecified => "unknown",
    }
}

pub(super) fn rate(bytes_per_second: Option<f64>) -> String {
    bytes_per_second.map_or("unknown".to_owned(), |rate| {
        let sign = if rate.round() < 0.0 { "-" } else { "" };
        format!("{sign}{}/s", output::size(rate.abs().round() as u64))
    })
}

pub(super) fn records(per_second: f64) -> String {
    let decimals = usize::from(per_second > 0.0 && per_second < 10.0);
    format!("{per_second:.decimals$} records/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn later(seconds: f64) -> Option<Estimate> {
        Some(Estimate { outlook: Outlook::Later.into(), seconds })
    }

    #[test]
    fn times_have_two_units_at_most() {
        let texts = [0.2, 61.0, 7500.0, 90_000.0, 1e300].map(|seconds| when(later(seconds)));
        assert_eq!(texts, ["in 1s", "in 1m 1s", "in 2h 5m", "in 1d 1h", "in over a year"]);
    }

    #[test]
    fn a_stalled_group_tells_what_is_known_of_its_pace() {
        let mut group = GroupRunway { stalled: true, ..GroupRunway::default() };
        assert_eq!(group_text(&group), "stalled; how fast it can go is unknown");
        group.last_records_per_second = Some(500.0);
        assert!(group_text(&group).contains("kept up with 500 records/s"));
        group.caught_up_if_resumed = later(90.0);
        assert_eq!(
            group_text(&group),
            "stalled; at the 500 records/s that it last managed, it would catch up in 1m 30s"
        );
    }
}
