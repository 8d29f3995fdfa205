"""The smallest valid request for each route of the native gateway."""

from tests.support.runtime import all_routes

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
SPEECH = "/v1/audio/speech"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
TRANSLATIONS = "/v1/audio/translations"
IMAGES = "/v1/images/generations"
EDITS = "/v1/images/edits"
VIDEOS = "/v1/videos/sync"

HELLO = {"role": "user", "content": "Hello."}
PICTURE = {"prompt": "a cat", "size": "64x64", "seed": 1}
PLAIN = {
    CHAT: {"messages": [HELLO]},
    COMPLETIONS: {"prompt": "Hello."},
    SPEECH: {"input": "Hello."},
    TRANSCRIPTIONS: {},
    TRANSLATIONS: {},
    IMAGES: PICTURE,
    EDITS: PICTURE,
    VIDEOS: PICTURE,
}
UPLOADS = {
    TRANSCRIPTIONS: {"file": ("a.wav", all_routes.AUDIO)},
    TRANSLATIONS: {"file": ("a.wav", all_routes.AUDIO)},
    EDITS: {"image[]": ("a.png", all_routes.image())},
}


async def send(pipeline, path, fields):
    body = {"model": "doubles"} | PLAIN[path] | fields
    if path in UPLOADS:
        return await pipeline.http.post(path, data=body, files=UPLOADS[path])
    return await pipeline.http.post(path, json=body)
