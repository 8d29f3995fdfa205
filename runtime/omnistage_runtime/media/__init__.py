"""Image, video and audio files. The gateway only probes a file, and a stage decodes it.

To *probe* a file is to validate it and read its size and duration, as ffprobe does. A `param` argument names
the request's field that holds the file, for errors. Every function blocks, so call it outside the event loop.

Modules, from the top layer down:

- `decode`: decodes a file chunk into arrays, for engines.
- `files`: probes an uploaded file, and wraps it in a chunk.
- `encode`: writes images and MP4 videos.
- `images`: probes and decodes still images, with Pillow.
- `videos`: probes and decodes the frames of a video, with FFmpeg.
- `audio`: probes and decodes audio, with FFmpeg.
- `containers`: opens a file with FFmpeg safely, and measures its tracks.
- `truncation`: detects an image file that is cut short.
- `splitting`: splits concatenated audio or video files, and detects those that are cut short.
- `mp4_index`: limits the packets that an MP4's index may claim.
- `elementary`: parses the frame headers of MP3 and raw AAC, which are elementary streams with no container.
- `frames`: stacks frames of any format into one array.
- `limits`: the size limits on media.
"""
