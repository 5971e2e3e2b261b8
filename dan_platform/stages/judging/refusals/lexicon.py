"""Words that show which language a sentence is in, and whether a service wrote it."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ENGLISH = _words("""
    the and you your yours it its it's that that's this these those with without from into onto about they them their
    there there's here here's she his him our ours who what when where which why how would could should shall might
    must cannot can't don't doesn't didn't isn't aren't wasn't won't i'm i'll i've i'd let's not yes yeah yep nope
    aye were been being have does did done doing if or because than then though although while until since unless
    after before above below between through during under again against around across along among behind near off out
    up down any some each every both either neither few many much more most less least other another such same own
    only very too just quite rather maybe perhaps always never often sometimes usually now today tomorrow yesterday
    soon already still yet ever once twice please thanks thank welcome hello goodbye sure course okay right wrong
    true false correct answer reply question one two three four five six seven eight nine eleven twelve twenty thirty
    forty fifty hundred thousand million billion first second third last next half zero none nothing something
    anything everything someone anyone everyone nobody red orange yellow green blue purple pink brown black white
    grey gray gold silver colour color dark light bright deep pale sky sea ocean river lake mountain hill forest tree
    leaf leaves flower grass earth world sun moon star rain snow wind cloud fire water ice air stone rock sand wood
    iron carbon oxygen dioxide hydrogen acid energy heat sound speed weight gravity cell blood heart brain bone skin
    head eye eyes hand foot feet leg legs arm body dog dogs cat cats bird fish horse cow sheep mouse whale bear lion
    bee apple banana lemon fruit bread butter cheese milk egg eggs flour sugar salt pepper rice meat chicken soup cake
    tea coffee juice oil food house home room door window table chair book paper page word letter name number line
    road street city town country school work job money price game music song story people person woman women child
    children friend family mother father king queen year month week day days hour minute morning evening night time
    spring summer autumn winter north south east west degree percent mile miles inch inches pound metre meter square
    circle point part piece side end way ways thing place kind type reason idea fact example problem result step rule
    make made take took give gave get got goes went gone know knew think thought say said tell told ask see saw seen
    look find found use used try keep put add mix stir boil bake cook cut eat drink sleep walk run turn open close
    start stop move bring buy pay read write wrote learn teach play call need like love feel seem become leave hold
    show mean depend follow change check choose press click wait enjoy live grow build send stay sit serve wash save
    good better best great nice fine well new old young big small large little long short high low hot cold warm cool
    slow quick easy hard soft strong heavy free full empty early late happy safe ready clear clean fresh sweet
    simple common different possible enough away back together instead however therefore yourself luck fun
    oven pan dye navy teal meow woof beep boop customer level produce handle contain include require provide create
    allow carry reach raise fall rise break catch throw pull push draw wear speak listen watch remember forget believe
    equal amount size shape length width height value cost trade market business company government law health disease
    muscle tissue lung mouth tooth teeth wing tail root seed growth wave surface layer field island coast weather
    storm sunlight shadow glass steel copper wheel engine ship boat bridge tower church war peace history
    language sentence poem writer author player team ball goal keyboard screen search shirt shoe knife spoon bowl
    breakfast lunch dinner onion potato carrot cherry peach strawberry honey chocolate cream spider snake frog duck
    rabbit monkey wolf fox owl shark monday tuesday wednesday thursday friday saturday sunday
""")
"""Common in English, and seldom a word elsewhere."""

HINTS = _words("am an are as at be by can for had has he her in is may my of on to was we will all also")
"""Very common in English, but words in some other language too."""

PARTICLES = _words("de da di del van von der la le el al se es los las")
"""Little words of other languages that English has only in names."""

_UNITS = _words("km cm mm kg mg ml lb lbs oz mph pm st nd rd th")
SHARED = _words("a i o do go me no so us man men come die over help sorry ten let per via etc vs").union(
    HINTS, PARTICLES, _UNITS
)
"""English words, units and parts of names that tell nothing, because other languages have them too."""

FOREIGN = _words("""
    lo siento puedo puede podemos disculpa perdón lamento eso esto pero que una para por imposible
    não nao posso desculpe desculpa sinto isso com você uma impossível spiace dispiace scusa questo che sono impossibile
    non je ne pas peux désolé désolée desole une les des est vous avec pour cette mais jamais refusé
    nein nicht ich kann leider leid tut mir das ist und ein eine keine kein entschuldigung abgelehnt niemals unmöglich
    nee niet ik kan het een geen helaas spijt nie ek jammer nej inte jag tyvärr det och ikke jeg beklager desværre nei
    ekki ég því miður ei en voi valitettavasti anteeksi pahoillani vabandust saa negaliu atsiprašau nevaru diemžēl
    mogę moge przepraszam niestety odmawiam jest się nemohu nemůžu nemôžem bohužel promiňte omlouvám prepáčte nelze
    mogu morem žao oprostite žal nažalost nem sajnálom sajnos tudok segíthetek nu rău îmi scuze refuz nuk mund
    hay\u0131r hayir üzgünüm uzgunum maalesef yapamam edemem veremem olmaz değil bir bu xeyr bilmərəm kechirasiz
    tidak tak maaf saya bisa dapat boleh yang aku ora ko po paumanhin pasensya ako ang mga dili
    không tôi xin lỗi thể khong toi siwezi samahani hapana sana kusaidia ezin dut barkatu puc sento
    ni ní allaf gallaf féidir nahi nahin sakta mujhe nyet izvinite dekimasen gomen sumimasen
    ikkje ikki cha incapaz methwyd nevar methu nedá nicio pote puet pot ba zan iya
    responder contestar recuso hors keinen verboten ngeke uxolo andikwazi karo pardonu povas possum nolo
""")
"""Negations, apologies and little words of languages in Latin letters: what a short refusal is made of."""

OF_NOTICES = _words("""
    a an the this that these our your my its it it's we we're we'll we've i i'm i'll i've you you've you're us me is are
    am was were be been being has have had will would can cannot can't could couldn't may might should do did does
    doing don't not no and or but so if as at by for from in into of on to with while until after before due because
    per up out over under about within during there here any some all other another more too many much very few
    sorry apologies apologize apologise apology sincerely truly really terribly deeply regret oops unfortunately afraid
    please kindly thank thanks appreciate patience understanding inconvenience caused cause causes bear hang tight
    service services server servers system systems model models api site website platform assistant chat chatbot app
    application engine endpoint backend upstream provider gateway deployment feature ai network connection connect
    connecting communicating request requests response responses message messages reply answer question prompt
    token tokens account plan organization key tier user users page status support team engineers administrator help
    center contact email visit see check details detail information updates update updated upgrade upgraded upgrading
    billing subscription purchase add continue increase currently current temporarily temporary now right moment
    moments time times later soon shortly again back still briefly presently today tomorrow second seconds minute
    minutes min hour hours day daily hourly weekly monthly month period approximately estimated expected expect
    bit little couple next last possible quickly unavailable available unable able overloaded overload offline online
    unreachable down busy closed paused loading restarting restarted starting responding capacity load demand traffic
    volume heavy high higher unusually exceptionally extremely usual normal than full maximum maintenance scheduled
    planned routine emergency essential undergoing performing carrying progress underway mode window downtime outage
    disruption interruption partial experiencing having receiving seeing technical difficulties issue issues problem
    problems trouble error errors internal unexpected unknown occurred encountered something went wrong end side bad
    timeout timed reset resets healthy failed failure rate limit limits limited quota cap usage credit credits balance
    allowance resource resources exceeded reached exhausted hit used run insufficient free try trying retry wait come
    refresh reload resend send sent sending slow making process processing processed generate generating complete
    completed completing handle respond serve fulfill working work hard restore restored resolve resolved fix resume
    return investigating aware notified looking persists continues include quote id code reference ref trace
    correlation incident ticket timestamp type param null http notice utc gmt pm headers disconnect reason seems appears
    hmm taking short brief break reach
""")
"""All that a service needs to say that it cannot reply."""
