//! Times, sizes and counts, for people.

pub fn duration(millis: i64) -> String {
    let seconds = millis as f64 / 1000.0;
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..120_000 => format!("{seconds:.1} s"),
        120_000..7_200_000 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn size(bytes: i64) -> String {
    bytesize::ByteSize(bytes.max(0).unsigned_abs()).display().si().to_string()
}

pub fn count(number: i64) -> String {
    indicatif::HumanCount(number.max(0).unsigned_abs()).to_string()
}
