//! The report as one page that loads nothing and runs nothing.

use midwatch_supervisor::morning::{Item, Report};

use super::report::{figures, gist, sections, totals, verdict, warnings, whole_group};

const HEAD: &str = include_str!("report.html");

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn card(item: &Item) -> String {
    let (id, title) = (item.task.id, escaped(&item.task.title));
    let mut html = format!("<article><h3><span>{id}</span> {title} <small>{}</small></h3>", figures(item));
    html.extend(gist(item).lines().map(|line| format!("<p>{}</p>", escaped(line))));
    html.extend(warnings(item).iter().map(|warning| format!("<p class=warning>{}</p>", escaped(warning))));
    html.extend(item.check.iter().map(|check| {
        let (state, command, output) =
            (if check.passed { "" } else { " open" }, escaped(&check.command), escaped(&check.output));
        let verdict =
            format!("<b class={}>{}</b>", if check.passed { "ready" } else { "failed" }, verdict(check));
        format!(
            "<details{state}><summary>{verdict} <code>{command}</code></summary><pre>{output}</pre></details>"
        )
    }));
    format!("{html}<kbd>{}</kbd></article>\n", item.next)
}

pub fn report(report: &Report) -> String {
    let time = super::local_time(report.at);
    let mut html =
        format!("{HEAD}<h1>midwatch report <small>{time}</small></h1><p>{}</p><nav>", totals(report));
    html.extend(
        sections(report)
            .map(|(group, heading, _)| format!("<a class={group} href=\"#{group}\">{heading}</a> ")),
    );
    html += "</nav>\n";
    for (group, heading, items) in sections(report) {
        let all = whole_group(group).map(|command| format!(" <kbd>{command}</kbd>")).unwrap_or_default();
        let cards: String = items.iter().map(card).collect();
        html += &format!("<section class={group} id={group}><h2>{heading}{all}</h2>\n{cards}</section>\n");
    }
    html
}
