//! Settings whose value is one of a few words, in any letter case.

/// An enum that is printed, parsed and stored as one word for each variant.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
                    return Ok(Self::$variant);
                })+
                Err(format!("`{text}` is not one of: {}", [$($word),+].join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::deserialize_from_str!($name);
    };
}

words!(
    /// Most urgent first.
    Priority { Critical = "critical", High = "high", Normal = "normal", Low = "low" }
);
words!(
    /// How hard the model should think.
    Effort { Low = "low", Medium = "medium", High = "high", XHigh = "xhigh", Max = "max" }
);
words!(Switch { On = "on" | "true", Off = "off" | "false" });
