"""A MkDocs hook that lays the site out as the repository is, so that a link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = ("*.md", "docs/**/*.md", "docs/images/*", "examples/*.*", "benchmarks/peers/*.*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in PUBLISHED for path in ROOT.glob(pattern)]
    pages = [
        File(path.as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in paths
    ]
    return Files(theme_files + pages)
