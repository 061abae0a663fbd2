// The page's words in Chinese, by their English. {} stands for a value.

export const CHINESE = {
  // index.html
  "To use this server, enter the key that its owner gave you.": "请输入服务器管理员提供给你的密钥。",
  "API key": "API 密钥",
  "Use key": "使用密钥",
  "Text": "文本",
  "Type or paste something to say. Ctrl+Enter speaks it.": "输入或粘贴要朗读的文字，按 Ctrl+Enter 朗读。",
  "Voice": "音色",
  "Loading…": "加载中…",
  "Remove voice": "删除音色",
  "Discard clip": "丢弃音频",
  "Record a voice": "录制音色",
  "Upload a clip": "上传音频",
  "What the clip says (optional)": "参考音频的文字（可选）",
  "The clip": "参考音频",
  "With its exact words, the voice also follows the clip's way of speaking.":
    "填写准确的文字后，还能模仿参考音频的说话方式。",
  "Name": "名称",
  "Save voice": "保存音色",
  "How to say it (optional)": "朗读指令（可选）",
  "Speak softly.": "请用四川话表达。",
  "Style": "风格",
  "Plain": "默认",
  "Speed": "语速",
  "Seed": "随机种子",
  "Random": "随机",
  "Speak": "朗读",
  "Stop": "停止",
  "Download": "下载",
  "The audio": "音频",
  "Waveform": "波形",
  "Time to first audio": "首包延迟",
  "Audio received": "已接收音频",
  "Playback gaps": "播放卡顿",
  "Seed used": "本次种子",

  // Speaking
  "Emotion": "情绪",
  "Happy": "开心",
  "Sad": "伤心",
  "Angry": "生气",
  "Manner": "方式",
  "Fast": "快速",
  "Slow": "慢速",
  "Loud": "大声",
  "Soft": "轻声",
  "Like a robot": "机器人",
  "Dialect, for Chinese text": "方言",
  "{} s": "{} 秒",
  "{} ms": "{} 毫秒",
  "Waiting for audio…": "正在等待音频…",
  "Speaking…": "正在朗读…",
  "Done.": "已完成。",
  "Stopped.": "已停止。",
  "Download the first {}": "下载前 {}",
  "Type some text first.": "请先输入文字。",
  "There are no words to speak in this text.": "这段文本没有可朗读的内容。",
  "The text is too long. Speak it in parts.": "文本太长，请分段朗读。",
  "A sentence was cut short, so words may be missing.": "有一句话被截断，可能漏读了部分内容。",
  "Describe how to say it in fewer words.": "朗读指令太长，请写得简短些。",
  "A seed is a whole number of up to 15 digits.": "随机种子应为不超过 15 位的非负整数。",

  // Clips and voices
  "Stop recording": "停止录音",
  "Say a sentence or two, in 3 to 10 seconds. It stops after {}.":
    "请说一两句话，3 到 10 秒为宜。录音会在 {} 秒后自动停止。",
  "Recording at {}": "录音 {}",
  "The browser may not use the microphone. Allow it, or upload a clip.":
    "浏览器无权使用麦克风。请授权，或上传音频。",
  "No microphone was found. Connect one, or upload a clip.": "未找到麦克风。请连接麦克风，或上传音频。",
  "Browsers record only on localhost or over HTTPS. Upload a clip instead.":
    "浏览器只允许在 localhost 或 HTTPS 页面录音，请改为上传音频。",
  "The microphone cannot be used: {}": "无法使用麦克风：{}",
  "That file is over {} MB. Use a clip of at most 30 seconds.": "文件超过 {} MB，请使用 30 秒以内的音频。",
  "That file cannot be read.": "无法读取该文件。",
  "Checking the clip…": "正在检查音频…",
  "The clip is kept, and will be checked when you use it.": "音频已保留，使用时会再检查。",
  "The clip is empty.": "音频文件是空的。",
  "The clip is silent. Check the microphone, or choose another clip.":
    "音频没有声音。请检查麦克风，或换一段音频。",
  "The clip is damaged. Choose another.": "音频已损坏，请换一段。",
  "The clip is not a readable WAV, MP3 or other audio file.": "无法识别该文件，请使用 WAV、MP3 等音频格式。",
  "The clip is too short: the minimum is 0.5 s.": "音频太短，至少需要 0.5 秒。",
  "The clip is too long. Cut it to at most 30 seconds.": "音频太长，请剪到 30 秒以内。",
  "The clip is too short for these words. Check them.": "文字比音频里说的多，请核对。",
  "The clip says more than this. Type all of its words.": "文字比音频里说的少，请填写完整。",
  "Type the words that the clip says, or leave this empty.": "请填写音频里说的话，或者留空。",
  "The clip has the quality of a phone call, so the voice may sound muffled.":
    "音频只有电话音质，合成的声音可能发闷。",
  "The clip is long, so words may be skipped. One of 3 to 10 s works best.":
    "音频较长，可能导致漏读。3 到 10 秒的效果最好。",
  "The clip was too loud, and was turned down.": "音频音量过大，已自动调低。",
  "A damaged part of the clip was left out.": "已跳过音频中损坏的部分。",
  "Unless you save it, this voice is gone when you reload or close the page.":
    "如果不保存，刷新或关闭页面后该音色将丢失。",
  "This server does not keep voices, because it runs without --voice-dir.":
    "服务器启动时未指定 --voice-dir，无法保存音色。",
  "This server does not keep voices for this key.": "使用此密钥无法在服务器上保存音色。",
  "{} This one is gone when you reload or close the page.": "{}刷新或关闭页面后该音色将丢失。",
  "This key may not save or remove that voice. Ask the server's owner.":
    "此密钥无权保存或删除该音色，请联系服务器管理员。",
  "Give the voice a name first.": "请先给音色起个名字。",
  "There is already a voice with that name. Choose another name.": "已有同名音色，请换一个名字。",
  "Saving the voice…": "正在保存音色…",
  "Saved “{}” on the server.": "已将“{}”保存到服务器。",
  "Remove the voice “{}” from the server, for everyone who uses it?":
    "要从服务器上删除音色“{}”吗？删除后所有人都无法再使用它。",
  "Removed “{}”.": "已删除“{}”。",
  "The voice “{}” is no longer on the server.": "音色“{}”已不在服务器上。",
  "That voice is no longer on the server. Choose another.": "该音色已不在服务器上，请另选一个。",
  "The default voice": "默认音色",

  // The server
  "This server needs an API key.": "此服务器需要 API 密钥。",
  "That key is not valid.": "密钥无效。",
  "A key has no spaces, and only English letters, digits and signs.":
    "密钥只能包含英文字母、数字和半角符号，不能有空格。",
  "The model is still loading. That can take a few minutes.": "模型正在加载，可能需要几分钟。",
  "The server is busy. Still waiting for audio…": "服务器繁忙，仍在等待音频…",
  "The server is busy with other listeners. Try again in a moment.": "服务器繁忙，请稍后重试。",
  "The server is not ready to speak. Try again in a moment.": "服务器尚未就绪，请稍后重试。",
  "The server is not answering. Try again in a moment.": "服务器没有响应，请稍后重试。",
  "The server cannot be reached. Check that it is running, and try again.":
    "无法连接服务器，请确认它正在运行后重试。",
  "The connection to the server was lost. Try again.": "与服务器的连接已断开，请重试。",
  "The connection to the server was too slow. Try again.": "与服务器的连接太慢，请重试。",
  "The server is running, but no WebSocket gets through to it. Check any proxy.":
    "服务器正在运行，但无法建立 WebSocket 连接，请检查代理设置。",
  "The server refuses this page's address. It needs --allow-origin or a key.":
    "服务器拒绝来自此地址的页面，需要设置 --allow-origin 或 API 密钥。",
  "Something went wrong on the server. Try again; its log has the cause.":
    "服务器出错，请重试。原因见服务器日志。",
  "The text or the clip is too large to send.": "文本或音频太大，无法发送。",
};
