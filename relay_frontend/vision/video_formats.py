"""How videos are known by name, which needs no PyAV."""

# FFmpeg's names for the container and the encoder.
WRITTEN = {
    ".mp4": ("mp4", "libx264"),
    ".m4v": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".avi": ("avi", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
}
READ = {
    *WRITTEN,
    *(".3g2", ".3gp", ".asf", ".dv", ".flv", ".m2ts", ".m2v", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".qt", ".ts", ".vob", ".wmv"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".ivf", ".mjpeg", ".mjpg", ".y4m"),
}
# How the files that we write begin: ISO media that is no still image, Matroska, and AVI.
WRITTEN_START = rb".{4}ftyp(?!avif|hei[cx]|mif1|M4A |crx )|\x1a\x45\xdf\xa3|RIFF.{4}AVI "
