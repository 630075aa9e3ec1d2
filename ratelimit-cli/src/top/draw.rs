//! Lays the live screen out. Text from the fleet enters only through [`fit`] and [`harmless`].

use std::collections::HashSet;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};
use ratelimit_runtime::control::{Counts, Limit};

use super::state::{State, finished, rate, recent};
use crate::output::has_colour;
use crate::snapshot::{NO_PROCESS, Snapshot, callers, effect, estimate, quota, refused, scope};
use crate::text::{counted, harmless, moment, number};

pub fn draw(frame: &mut Frame, state: &State) {
    let Some(snapshot) = &state.snapshot else {
        return;
    };
    let notice = notice(state, snapshot);
    let height = frame.area().height;
    let overrides = snapshot.overrides.len().min(usize::from(height / 8)) as u16;
    let limits = state.limits().len().min(usize::from(height / 3)) as u16;
    let [title, top, limits, subjects, overrides, processes, keys] = Layout::vertical([
        Length(1),
        Length(notice.as_ref().map_or(0, |(_, lines)| *lines)),
        Length(limits + 2),
        Fill(1),
        Length(overrides + 1),
        Length(2),
        Length(1),
    ])
    .areas(frame.area());

    draw_title(frame, title, snapshot);
    if let Some((notice, _)) = notice {
        frame.render_widget(Paragraph::new(notice).wrap(Wrap { trim: true }), top);
    }
    draw_limits(frame, limits, state, snapshot);
    if let Some(limit) = state.limits().get(state.row()) {
        draw_subjects(frame, subjects, limit);
    }
    draw_overrides(frame, overrides, snapshot);
    draw_processes(frame, processes, snapshot);
    let order = if state.is_by_refusals {
        "name"
    } else {
        "refusals"
    };
    let help = format!(" ↑↓ select   s sort by {order}   q quit");
    frame.render_widget(right("* overridden   (n) would refuse "), keys);
    frame.render_widget(Line::from(help).reversed(), keys);

    if !has_colour() {
        (frame.buffer_mut().content.iter_mut()).for_each(|cell| cell.fg = Color::Reset);
    }
}

/// What is wrong, and how many lines that takes on a screen of 80 columns.
fn notice(state: &State, snapshot: &Snapshot) -> Option<(Span<'static>, u16)> {
    if let Some(trouble) = &state.trouble {
        let text = format!("These figures are old; retrying. {}", harmless(trouble));
        return Some((text.red().bold(), 2));
    }
    if let Some(failure) = &state.failure {
        return Some((harmless(failure).red().bold(), 4));
    }
    if snapshot.fleet.processes.is_empty() {
        return Some((NO_PROCESS.yellow(), 4));
    }
    snapshot.recovery().map(|recovery| (recovery.yellow(), 2))
}

fn draw_title(frame: &mut Frame, area: Rect, Snapshot { fleet, overrides }: &Snapshot) {
    let mut counts = vec![
        counted(fleet.limits.len(), "limit", "limits"),
        counted(overrides.len(), "override", "overrides"),
        counted(fleet.processes.len(), "process", "processes"),
    ];
    let blocked: Counts = fleet.limits.iter().map(recent).sum();
    if blocked.blocked() > 0 {
        counts.push(format!(
            "{:.1} blocked/s",
            rate(blocked.blocked(), fleet.interval)
        ));
    }
    let left = Line::from_iter([" ratelimit top   ".bold(), counts.join(", ").into()]);
    let now = moment(fleet.now);
    let time = now.split(['T', 'Z']).nth(1).unwrap_or_default();
    frame.render_widget(right(format!("{time} UTC ")), area);
    frame.render_widget(left.reversed(), area);
}

fn section(title: String) -> Block<'static> {
    let title = Line::from_iter(["─ ".into(), title.cyan().bold(), " ".into()]);
    Block::new().borders(Borders::TOP).title(title)
}

fn right(text: impl Into<Line<'static>>) -> Line<'static> {
    text.into().right_aligned()
}

fn draw_limits(frame: &mut Frame, area: Rect, state: &State, snapshot: &Snapshot) {
    const RATE: u16 = 9;
    // Two columns mark the selection, and four part the cells.
    let room = area.width.saturating_sub(2 * RATE + 6);
    let bars = (room * 2 / 7).min(24);
    let name = (room - bars) * 9 / 20;
    let quotas = room - bars - name;

    let per_second = |calls| match rate(calls, snapshot.fleet.interval) {
        rate if calls > 0 && rate < 10.0 => format!("{rate:.1}"),
        rate => number(rate.round() as u64),
    };
    let overridden: HashSet<_> = (snapshot.overrides.iter())
        .flat_map(|one| &one.name)
        .collect();
    let row = |limit: &Limit| {
        let calls = recent(limit);
        let refused = match (refused(&calls), calls.would_refuse()) {
            (0, 0) => "0".into(),
            (0, would) => format!("({})", per_second(would)).yellow(),
            (refused, _) => per_second(refused).red(),
        };
        let mark = if overridden.contains(&limit.name) {
            "*"
        } else {
            ""
        };
        let all: Vec<_> = limit.quotas.iter().map(quota).collect();
        let waiting = match limit.waiting {
            0 => String::new(),
            calls => format!("{} waiting; ", number(calls)),
        };
        Row::new([
            fit_name(&limit.name, name).into(),
            fit(&format!("{waiting}{mark}{}", all.join("; ")), quotas).into(),
            right(per_second(calls.admitted())),
            right(refused),
            sparkline(finished(limit), bars),
        ])
    };
    let headings = [
        "LIMIT".into(),
        "QUOTA".into(),
        right("ADMIT/S"),
        right("REFUSE/S"),
        right("CALLS"),
    ];
    let widths = [name, quotas, RATE, RATE, bars].map(Length);
    let position = (state.row() + 1).min(state.limits().len());
    let table = Table::new(state.limits().iter().map(row), widths)
        .header(Row::new(headings).bold())
        .block(section(format!(
            "Limits, {position} of {}",
            state.limits().len()
        )))
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold());
    let mut selection = TableState::new().with_selected(state.row());
    frame.render_stateful_widget(table, area, &mut selection);
}

/// A bar for each interval's calls, in red where more than a tenth were refused.
fn sparkline(history: &[Counts], width: u16) -> Line<'static> {
    const BARS: [&str; 8] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇"];
    let shown = &history[history.len().saturating_sub(width.into())..];
    let total = |calls: &Counts| u128::from(calls.admitted()) + u128::from(calls.refused());
    let most = shown.iter().map(total).max().unwrap_or(0).max(1);
    let bar = |calls: &Counts| {
        let bar = BARS[(total(calls) * 7).div_ceil(most) as usize];
        let is_refusing = u128::from(refused(calls)) * 10 > total(calls);
        if is_refusing { bar.red() } else { bar.green() }
    };
    right(Line::from_iter(shown.iter().map(bar)))
}

fn draw_subjects(frame: &mut Frame, area: Rect, limit: &Limit) {
    const CALLS: u16 = 11;
    let width = area.width.saturating_sub(2 * CALLS + 2);
    let callers = callers(limit, area.height.saturating_sub(2).into());
    let rows = callers.iter().map(|caller| {
        let refused = Span::from(estimate(caller.refused));
        Row::new([
            fit(&format!("  {}", caller.label()), width).into(),
            right(estimate(caller.admitted)),
            right(if caller.refused.is_some() {
                refused.red()
            } else {
                refused
            }),
        ])
    });
    let name = fit_name(&limit.name, area.width.saturating_sub(48));
    let headings = ["  SUBJECT".into(), right("ADMITTED"), right("REFUSED")];
    let table = Table::new(rows, [width, CALLS, CALLS].map(Length))
        .header(Row::new(headings).bold())
        .block(section(format!(
            "Heaviest subjects of {name} in the last minute"
        )));
    frame.render_widget(table, area);
}

fn draw_overrides(frame: &mut Frame, area: Rect, snapshot: &Snapshot) {
    let (all, room) = (snapshot.overrides.len(), area.height.saturating_sub(1));
    let title = match all {
        0 => "No overrides".to_owned(),
        _ if all > usize::from(room) => {
            format!("Overrides, the newest {room} of {}", number(all as u64))
        }
        _ => "Overrides".to_owned(),
    };
    let quarter = area.width.saturating_sub(16) / 4;
    let newest = snapshot.overrides.iter().rev().take(room.into());
    let rows = newest.map(|change| {
        let [name, subject] = scope(change);
        Row::new([
            format!("  {}", fit_name(&name, quarter)).into(),
            fit(&subject, quarter).into(),
            fit(&effect(change), quarter).yellow().into(),
            fit(&change.reason, quarter.saturating_sub(1)).into(),
            right(format!("{} left", snapshot.ends_in(change))),
        ])
    });
    let widths = [
        Length(quarter + 2),
        Length(quarter),
        Length(quarter),
        Fill(1),
        Length(11),
    ];
    frame.render_widget(Table::new(rows, widths).block(section(title)), area);
}

fn draw_processes(frame: &mut Frame, area: Rect, snapshot: &Snapshot) {
    let processes = snapshot.fleet.processes.iter().take(area.width.into());
    let names: String = processes.map(|one| format!("  {}", one.name)).collect();
    let names = Paragraph::new(fit(&names, area.width));
    frame.render_widget(names.block(section("Processes".to_owned())), area);
}

/// Harmless, and with a mark where it is cut, so that nobody pastes half a subject unawares.
fn fit(text: &str, width: u16) -> String {
    cut(harmless(text).chars(), width).into_iter().collect()
}

/// A name's end says most, so it loses its start.
fn fit_name(name: &str, width: u16) -> String {
    cut(harmless(name).chars().rev(), width)
        .into_iter()
        .rev()
        .collect()
}

fn cut(text: impl Iterator<Item = char>, width: u16) -> Vec<char> {
    let columns = |c: char| Span::raw(&*c.encode_utf8(&mut [0; 4])).width();
    let (mut kept, mut used) = (Vec::new(), 0);
    for c in text {
        used += columns(c);
        kept.push(c);
        if used > usize::from(width) {
            while let Some(last) = kept.pop_if(|_| used >= usize::from(width)) {
                used -= columns(last);
            }
            kept.push('…');
            break;
        }
    }
    kept
}
