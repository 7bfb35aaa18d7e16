//! Manual pages and shell completions, made from the command line's own definitions.

use std::path::{Path, PathBuf};

use clap_complete::Shell;

use crate::model::error::{Result, error};
use crate::text::output::Destination;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "rdmabench"),
    (Shell::Zsh, "zsh/vendor-completions", "_rdmabench"),
    (Shell::Fish, "fish/vendor_completions.d", "rdmabench.fish"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write manual pages, and completions for bash, zsh and fish
    #[command(after_help = "Example:\n  rdmabench manuals ~/.local/share")]
    Manuals {
        /// A folder laid out like /usr/share. It is made if need be
        #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
}

impl Command {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let Self::Manuals { folder } = self;
        let mut command = super::command().disable_help_subcommand(true);
        command.build();
        write_pages(&folder.join("man/man1"), &command)?;
        for (shell, subfolder, name) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "rdmabench", &mut script);
            write(&folder.join(subfolder), name, &script)?;
        }
        Ok(0)
    }
}

fn write_pages(folder: &Path, command: &clap::Command) -> Result<()> {
    let manual = clap_mangen::Man::new(command.clone())
        .source(concat!("rdmabench ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    manual
        .render(&mut page)
        .map_err(|cause| error!(Other, "cannot render a manual page: {cause}"))?;
    write(folder, &manual.get_filename(), &page)?;
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            write_pages(folder, subcommand)?;
        }
    }
    Ok(())
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|cause| {
        error!(
            Usage,
            "cannot make {}: {}; name a writable folder",
            folder.display(),
            cause.kind()
        )
    })?;
    Destination::checked("the file", &folder.join(name))?.write(bytes)
}
