//! Cutting a diff into parts that a model can take in, with nothing left out.

use crate::diff;

const SMALLEST: usize = 1000;

#[derive(Debug, Default, PartialEq)]
pub struct Chunk {
    pub paths: Vec<String>,
    /// Each line starts with its number in the new file.
    pub text: String,
}

/// Parts of about `limit` bytes. A file that fits in one part is never split.
pub fn chunks(diff: &str, limit: usize) -> Vec<Chunk> {
    let (limit, mut done, mut open) = (limit.max(SMALLEST), Vec::new(), Chunk::default());
    for file in diff::parse(diff) {
        let numbered = file.lines.iter().map(|line| match line.sign {
            '@' => format!("{}\n", line.text),
            '-' => format!("      -{}\n", line.text),
            sign => format!("{:>5} {sign}{}\n", line.number, line.text),
        });
        let lines: Vec<_> = file.notes.iter().map(|note| format!("{note}\n")).chain(numbered).collect();
        let heading = format!("=== {}\n", file.path);
        if !open.text.is_empty() && open.text.len() + lines.iter().map(String::len).sum::<usize>() > limit {
            done.push(std::mem::take(&mut open));
        }
        open.paths.push(file.path.clone());
        open.text += &heading;
        for mut line in lines.iter().map(String::as_str) {
            while !line.is_empty() {
                let piece;
                (piece, line) = line.split_at(line.floor_char_boundary(limit / 2));
                if open.text.len() + piece.len() > limit + heading.len() {
                    let next = Chunk { paths: vec![file.path.clone()], text: heading.clone() };
                    done.push(std::mem::replace(&mut open, next));
                }
                open.text += piece;
            }
        }
    }
    done.extend((!open.text.is_empty()).then_some(open));
    done
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::seeded() })]
        #[test]
        fn every_character_is_in_one_part_of_bounded_size(files in vec(vec(0..900usize, 1..8), 1..6)) {
            let lines = |lines: &[usize]| lines.iter().map(|n| format!("+{}\n", "é".repeat(*n))).collect::<String>();
            let diff: String = files.iter().map(|file| format!("diff --git a/f b/f\n@@ -0,0 +1 @@\n{}", lines(file))).collect();
            let parts = chunks(&diff, 1000);
            prop_assert!(parts.iter().all(|part| part.text.len() < 1020 && part.text.starts_with("=== f\n")));
            let kept: usize = parts.iter().map(|part| part.text.matches('é').count()).sum();
            prop_assert_eq!(kept, files.iter().flatten().sum::<usize>());
        }
    }
}
