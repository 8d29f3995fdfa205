"""The handlers and request models of the native gateway's OpenAI routes.

Modules, from the top layer down:

- `completions`: `/v1/completions`.
- `chat`: `/v1/chat/completions`.
- `speech`: `/v1/audio/speech` and `/v1/audio/voices`.
- `transcriptions`: `/v1/audio/transcriptions` and `/v1/audio/translations`.
- `images`: `/v1/images/generations` and `/v1/images/edits`.
- `videos`: `/v1/videos` and the routes below it.
- `images_protocol`: the request models for images.
- `videos_protocol`: the request models for videos.
- `diffusion_protocol`: the fields that image and video requests share.
- `voices`: resolves the voice that a request names.
- `subtitles`: writes SRT and WebVTT files.
- `usage`: sums the token counts of the stages.
"""
